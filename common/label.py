"""Writes Label Studio's tasks and config for a folder of videos, with a model's suggestions.

It prints how to start Label Studio, whose JSON export is read as annotations. The same command
adds tasks for new sentences and videos, in a further file.
"""

import argparse
import functools
import itertools
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from common.data.annotations.label_studio import MIN_FPS
from common.data.features import extraction
from common.data.features.stores import array_files
from common.errors import InputError, ReportedError, reported
from common.flags import Parser
from common.messages import COMMAND, show_messages
from common.pretrained.model_files import DEFAULT_MODEL
from common.runtime import files
from common.runtime.extras import needing

EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the run, as in cotel predict.

examples, where sentences.csv has the columns vid and query:
  cotel label my_videos --sentences=sentences.csv
  cotel label my_videos --query="opens the fridge" --workdir=runs/custom
"""
OUT = "label_studio"
RUN = Path("runs/custom")  # Where training goes by default.
FRAME_RATE, MAX_FRAME_RATE = 10, 120


def main(argv: Sequence[str] | None = None) -> None:
    show_messages()
    with reported():
        flags, overrides = _parser().parse_with_overrides(sys.argv[1:] if argv is None else argv)
        _check(flags, overrides)
        _label(flags, overrides)


def _label(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    # Imported late, so that --help needs neither JAX nor the extra.
    with needing("video", "Labelling videos"):
        from common.labelling import project, sentences, tasks
    from common.inference import searching
    from common.inference.predictor import open_model

    given = sentences.read(flags.folder, flags.sentences, flags.query)
    features = flags.features or searching.features_folder(flags.folder)
    suggest = None
    if flags.suggest != "none":
        model = open_model(flags.workdir, flags.video_model, overrides)
        suggest = functools.partial(
            tasks.suggest,
            *(model, flags.folder, features, given.examples),
            as_span=flags.suggest == "span",
            fps=flags.frame_rate,
        )
    out = project.Project(flags.out or flags.folder / OUT)
    try:
        with files.holding(out.folder, project.LOCK):
            left_out = project.add_tasks(out, given, flags.frame_rate, suggest)
    except OSError as error:
        raise ReportedError(f"could not write to {out.folder}: {error.strerror}") from None
    try:
        with reported():  # Here, so that the output still ends with the command.
            if left_out:
                raise InputError(searching.describe_left_out(left_out))
    finally:
        if task_files := list(out.task_files().values()):
            data_root = features.parent if features.name == searching.FEATURES else features
            print(out.steps(flags.folder, task_files[-1], data_root))
            vids = [vid for vid, path in given.videos.items() if path not in left_out]
            print(_last_step(flags.folder, features, data_root, vids))


def _last_step(folder: Path, features: Path, data_root: Path, vids: Sequence[str]) -> str:
    """It ends with a line that trains on the export, from what the features' model knows."""
    folder, features, data_root = (path.absolute() for path in (folder, features, data_root))
    record = extraction.read(features)
    model = record.extractor.model if record else DEFAULT_MODEL
    train = ["train", "--config=configs/custom.py", f"--config.data.root={data_root}"]
    train.append(f"--config.data.text_encoder={model}")
    if RUN.exists():  # It would be resumed, which other labels do not allow.
        others = (f"{RUN}_{number}" for number in itertools.count(2))
        train.append(f"--workdir={next(itertools.filterfalse(os.path.lexists, others))}")
    has_features = all((features / f"{vid}.npy").exists() for vid in vids)
    if has_features or (not record and array_files(features)):
        return f"  5. Train:\n\n{_command(train)}"
    extract = ["extract", str(folder), f"--out={features}"]
    if record:
        extract += [f"--model={model}", f"--fps={record.extractor.fps!r}"]
    # Not `&&`: one broken video gives an error, and the others are extracted all the same.
    return f"  5. Extract the features, and train:\n\n{_command(extract)}; {_command(train)}"


def _command(words: Sequence[str]) -> str:
    """By its whole path where this environment is not on the PATH."""
    own = shutil.which(COMMAND, path=sysconfig.get_path("scripts"))
    return shlex.join([own if own and own != shutil.which(COMMAND) else COMMAND, *words])


def _check(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    if not os.access(flags.folder, os.R_OK | os.X_OK) or not flags.folder.is_dir():
        raise InputError(f"{flags.folder} is not a folder that can be read")
    if not flags.sentences and not flags.query:
        raise InputError("give --sentences, a file with vid and query, or a --query for all videos")
    if not MIN_FPS <= flags.frame_rate <= MAX_FRAME_RATE:
        raise InputError(
            f"--frame_rate is {flags.frame_rate}; it must be from {MIN_FPS} to {MAX_FRAME_RATE}"
        )
    if flags.suggest == "none" and (flags.workdir or flags.video_model or overrides):
        raise InputError("--suggest=none uses no model, so give it none of a model's flags")


def _parser() -> Parser:
    def path(text: str) -> Path:
        return Path(text).expanduser()

    parser = Parser("cotel label", __doc__, EXAMPLES)
    add = parser.add_argument
    add("folder", type=path, metavar="FOLDER", help="videos at any depth")
    add("--sentences", type=path, help="an annotation file with vid and query; it needs no labels")
    add("--query", action="append", default=[], help="a sentence for every video; may be repeated")
    add("--out", type=path, help=f"gets the config and the tasks (default: FOLDER/{OUT})")
    add(
        "--suggest",
        choices=("point", "span", "none"),
        default="point",
        help="the form of the model's guess; none loads no model (default: point)",
    )
    add("--workdir", type=path, help="a trained run, or an exported model (default: untrained)")
    add("--features", type=path, help="where the features are kept (default: FOLDER/features)")
    add("--video_model", help="where the features' SigLIP is now; for new ones, any SigLIP")
    add(
        "--frame_rate",
        type=int,
        default=FRAME_RATE,
        help="steps a second on the timeline, whatever the videos' own rates (default: 10)",
    )
    return parser


if __name__ == "__main__":
    main()
