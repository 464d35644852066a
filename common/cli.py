"""The command line of either method."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from common import experiment, hosts
from common.allocator import restart_with_huge_pages, reuse_freed_memory
from common.config import load_config
from common.errors import InputError, reported
from common.flags import Parser
from common.messages import show_messages
from common.predictor import Predictor
from common.querying import check_queries
from common.run import Method

EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the config; docs/configs.md lists them.

examples:
  {prog} --config=configs/{prefix}demo.py
  {prog} --config=configs/{prefix}custom.py --config.data.root=my_data
  {prog} --mode=eval --workdir=runs/{prefix}custom
  {prog} --mode=predict --workdir=runs/{prefix}custom \\
      --features=clip.npy --duration=31.5 --query="opens a door"
  {prog} --mode=predict --workdir=runs/{prefix}custom \\
      --video=clip.mp4 --query="opens a door" --plot=answer.png

python -m common.extract --help shows how to make features from videos.
"""
PREDICT = ("video", "features", "duration", "query", "query_features", "plot", "video_model")


def main(method: Method, config_prefix: str = "", argv: Sequence[str] | None = None) -> None:
    show_messages()
    with hosts.leaving_promptly(), reported():
        parser = _parser(f"python -m {method.name}_jax.main", method.name, config_prefix)
        flags, overrides = parser.parse_with_overrides(sys.argv[1:] if argv is None else argv)
        if flags.workdir is None and flags.config:
            flags.workdir = Path("runs") / flags.config.stem
        needed = {
            "train": ["config"],
            "check": ["config"],
            "eval": ["workdir"],
            "predict": ["workdir", "query"],
        }[flags.mode]
        if missing := [f"--{name}" for name in needed if getattr(flags, name) is None]:
            parser.error(f"--mode={flags.mode} needs {', '.join(missing)}")
        if flags.mode != "predict" and (given := [n for n in PREDICT if getattr(flags, n)]):
            parser.error(f"--{given[0]} is for --mode=predict")

        if flags.mode == "check":
            print(experiment.describe(method, load_config(flags.config, overrides)))
        elif flags.mode == "predict":
            _predict(method, flags, overrides)
        elif flags.mode == "eval":
            _join_hosts(flags)
            experiment.evaluate(method, flags.workdir, overrides)
        else:
            config = experiment.checked(method, load_config(flags.config, overrides))
            restart_with_huge_pages(config, f"{method.name}_jax.main")
            reuse_freed_memory(config)
            _join_hosts(flags)
            experiment.train_and_evaluate(method, config, flags.workdir)


def _predict(method: Method, flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    if (flags.video is None) == (flags.features is None):
        raise InputError("--mode=predict needs either --video, or --features and --duration")
    if flags.video and flags.duration is not None:
        raise InputError("--duration goes with --features; a video's is read from its file")
    # A long video takes minutes to embed, so the other flags are checked first.
    check_queries(flags.query)
    if flags.plot:
        from common import plot  # matplotlib is slow to import.

        plot.check(flags.plot, len(flags.query))
    model = Predictor(method, flags.workdir, overrides, flags.video_model)
    if flags.video:
        video = model.open_video(flags.video)
    else:
        video = model.open_features(flags.features, flags.duration)
    answers = video.locate_all(flags.query, flags.query_features)
    print(*(answer.line for answer in answers), sep="\n")
    if flags.plot:
        video.plot(answers, flags.plot)


def _parser(prog: str, name: str, config_prefix: str) -> Parser:
    parser = Parser(
        prog,
        f"Trains, evaluates or applies {name.upper()}. The same command resumes a run.",
        EXAMPLES.format(prog=prog, prefix=config_prefix),
    )
    add = parser.add_argument
    add("--mode", choices=("train", "eval", "predict", "check"), default="train")
    add("--config", type=Path, help="a Python file with get_config(); for train and check")
    add("--workdir", type=Path, help="the run's folder (default: runs/ plus the config's name)")
    add = parser.add_argument_group("predict").add_argument
    add("--video", type=_path, help="a video file, for a run trained on common.extract's features")
    add("--features", type=_path, help="or the video's features, (clips, dim), as .npy or .npz")
    add("--duration", type=float, help="the video's length in seconds, with --features")
    add("--query", action="append", help="a sentence; repeat the flag for more")
    add(
        "--query_features",
        action="append",
        type=Path,
        default=[],
        help="one for each --query, where the run used data.text_features",
    )
    add("--plot", type=_path, help="draws the answers' timeline, as .png, .jpg, .svg or .pdf")
    add("--video_model", help="where the image model that made the run's features is now")
    add = parser.add_argument_group("several hosts (found automatically under srun)").add_argument
    add("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    add("--num_processes", type=int)
    add("--process_id", type=int)
    return parser


def _path(text: str) -> Path:
    """A shell leaves the tilde in --video=~/clip.mp4 alone."""
    return Path(text).expanduser()


def _join_hosts(flags: argparse.Namespace) -> None:
    given = (flags.coordinator, flags.num_processes, flags.process_id)
    if any(value is not None for value in given):
        if None in given or not 0 <= flags.process_id < flags.num_processes:
            raise InputError(
                "give --coordinator, --num_processes and --process_id together, with "
                "--process_id from 0 to one less than --num_processes"
            )
        hosts.join_hosts(*given)
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        hosts.join_hosts(None, None, None)
