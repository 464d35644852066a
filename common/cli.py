"""The commands on one run: train, eval, predict, export and check.

Each is a verb of the installed command, and a --mode of a method's own program. JAX is imported
only once the flags are known to be good, so that --help and a typing error are answered at once.
"""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from common.errors import InputError, reported
from common.flags import Parser
from common.messages import COMMAND, log, show_messages
from common.paths import refuse_urls
from common.scoring.metrics import add_protocol_flags, protocol_of

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from common.training.method import Method
    from common.training.run import Hooks

Flags = argparse.Namespace
Overrides = dict[str, str]

# What each mode does, and flags to show it with.
MODES = {
    "train": (
        "Trains a model. The same command resumes a run, and so does its --workdir alone.",
        [
            "--config=configs/{prefix}demo.py",
            "--config=configs/{prefix}custom.py --config.data.root=my_data",
        ],
    ),
    "eval": (
        "Scores a run's chosen weights on val and test, of its own data or of another set.",
        [
            "--workdir=runs/{prefix}custom",
            "--workdir=runs/{prefix}custom --config.data.root=other_data",
            "--workdir=mine.safetensors --config.data.root=my_data",
        ],
    ),
    "predict": (
        "Finds each query's moment in one video, with a trained model or without one.",
        [
            '--video=clip.mp4 --query="opens a door" --page=answer.html',
            "--workdir=runs/{prefix}custom \\\n"
            '      --features=clip.npy --duration=31.5 --query="opens a door"',
        ],
    ),
    "export": (
        "Saves a run's model as one file, which eval, predict and search accept as --workdir.",
        ["--workdir=runs/{prefix}custom --out=mine.safetensors"],
    ),
    "check": (
        "Reads a config's data and describes it. Nothing is trained.",
        ["--config=configs/{prefix}custom.py --config.data.root=my_data"],
    ),
}
EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the config; docs/configs.md lists them.

examples:
"""
OUT = {
    "eval": "the folder for an exported model's figures (default: runs/NAME-CHECKSUM)",
    "export": "the file to export to (default: model.safetensors in --workdir)",
}
PREDICT = (
    *("video", "features", "duration", "query", "query_features", "video_model"),
    *("format", "page", "plot"),
)


def main(
    method: Method | str,
    config_prefix: str = "",
    argv: Sequence[str] | None = None,
    config: str | Path | None = None,
    hooks: Hooks | None = None,
) -> None:
    """A method's own program, in which --mode says what to do. A shipped method may go by name.

    A program of one's own gives `config`, the file to use where the flags name none.
    """
    show_messages()
    with reported():
        name = method if isinstance(method, str) else method.name
        prog = f"python {sys.argv[0]}" if config else f"python -m {name}_jax.main"
        parser = _program_parser(prog, method, config_prefix)
        flags, overrides = parser.parse_with_overrides(sys.argv[1:] if argv is None else argv)
        _check_mode(parser, flags)
        _settle_paths(parser, flags, config, f"--mode={flags.mode}")
    _run(method, flags, overrides, hooks)


def run_verb(verb: str, argv: Sequence[str]) -> None:
    """A verb of the installed command, in which the config or the run says which method."""
    show_messages()
    with reported():
        prog, (purpose, _) = f"{COMMAND} {verb}", MODES[verb]
        parser = Parser(prog, purpose, EXAMPLES + _examples(prog, verb, ""))
        _add_flags(parser, [verb])
        parser.set_defaults(mode=verb)
        flags, overrides = parser.parse_with_overrides(argv)
        _settle_paths(parser, flags, None, verb)
    _run(None, flags, overrides, None)


def _program_parser(prog: str, method: Method | str, config_prefix: str) -> Parser:
    if isinstance(method, str):
        models = f"{method.upper()}, or another of its recipes"
    else:
        titles = [f"{method.recipe(name).title} (recipe={name})" for name in method.recipes]
        models = " or ".join(titles) or method.name.upper()
    starts = {mode: prog if mode == "train" else f"{prog} --mode={mode}" for mode in MODES}
    parser = Parser(
        prog,
        f"Trains, evaluates or applies {models}.\n"
        "The same command resumes a run, and so does its --workdir alone.",
        EXAMPLES + "".join(_examples(starts[mode], mode, config_prefix) for mode in MODES),
    )
    parser.usage = "%(prog)s [--mode=MODE] [FLAGS]"
    parser.add_argument("--mode", choices=list(MODES), default="train")
    _add_flags(parser, list(MODES))
    return parser


def _examples(start: str, mode: str, config_prefix: str) -> str:
    _, examples = MODES[mode]
    return "".join(f"  {start} {flags.format(prefix=config_prefix)}\n" for flags in examples)


def _add_flags(parser: Parser, modes: Sequence[str]) -> None:
    add = parser.add_argument
    add("--config", type=Path, help="a Python file with get_config(); for train and check")
    add(
        "--workdir",
        help="the run's folder (default: runs/ plus the config's name). Eval and predict also take "
        "an exported model: its file, or OWNER/NAME[@REVISION] on the Hugging Face hub. With none, "
        "predict answers untrained",
    )
    if outs := [OUT[mode] for mode in modes if mode in OUT]:
        add("--out", type=_path, help="; ".join(outs))
    if "eval" in modes:
        add_protocol_flags(parser.add_argument_group("eval").add_argument)
    if "predict" in modes:
        add = parser.add_argument_group("predict").add_argument
        add("--video", type=_path, help="a video file; a run needs features from cotel extract")
        add("--features", type=_path, help="or the video's features, (clips, dim), as .npy or .npz")
        add("--duration", type=float, help="the video's length in seconds, with --features")
        add("--query", action="append", help="a sentence; repeat the flag for more")
        add(
            "--query_features",
            action="append",
            type=Path,
            default=[],
            help="one for each --query, where the run used data.text_features; or with no run",
        )
        add("--format", choices=("table", "json"), help="default: a table only on a terminal")
        add("--page", type=_path, help="an .html file that gets the answers, to look at and play")
        add("--plot", type=_path, help="draws the answers' timeline, as .png, .jpg, .svg or .pdf")
        add("--video_model", help="where the run's image model is now; with no run, any SigLIP")
    if "export" in modes:
        add = parser.add_argument_group("export").add_argument
        add("--words", type=int, help="how many word vectors to take along (default: 100,000)")
    if "train" in modes or "eval" in modes:
        group = parser.add_argument_group("several hosts (found automatically under srun)")
        group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
        group.add_argument("--num_processes", type=int)
        group.add_argument("--process_id", type=int)


def _path(text: str) -> Path:
    """A shell leaves the tilde in --video=~/clip.mp4 alone."""
    return Path(text).expanduser()


def _check_mode(parser: Parser, flags: Flags) -> None:
    """A program's parser has the flags of every mode."""
    if flags.mode != "predict" and (given := [name for name in PREDICT if getattr(flags, name)]):
        parser.error(f"--{given[0]} is for --mode=predict")
    if flags.mode != "export" and flags.words is not None:
        parser.error("--words is for --mode=export")
    if flags.mode not in OUT and flags.out:
        parser.error("--out is for --mode=export and --mode=eval")
    if flags.mode != "eval" and (flags.unclipped or flags.strict):
        parser.error("--unclipped and --strict are for --mode=eval, once a run has trained")


def _settle_paths(parser: Parser, flags: Flags, own_config: str | Path | None, mode: str) -> None:
    """Fills in --config and --workdir, and whether the config is the one that the run has saved.

    `model` is --workdir as it was typed, for the modes in which it may be a name on the hub.
    """
    refuse_urls({"--workdir": flags.workdir, "--video_model": getattr(flags, "video_model", None)})
    flags.model = flags.workdir
    flags.workdir = None if flags.model is None else _path(flags.model)
    has_run = flags.workdir is not None and os.access(flags.workdir / "config.json", os.F_OK)
    flags.uses_saved_config = has_run and not flags.config
    if own_config and not flags.config:
        flags.config = Path(own_config)
    if flags.config and flags.workdir is None:
        flags.model = flags.workdir = Path("runs") / flags.config.stem
    if flags.mode in ("train", "check") and not (flags.config or has_run):
        parser.error(f"{mode} needs --config, or the --workdir of a run")
    if flags.mode in ("eval", "export") and flags.workdir is None:
        parser.error(f"{mode} needs --workdir")
    if flags.mode == "predict" and flags.query is None:
        parser.error(f"{mode} needs --query")


def _run(
    method: Method | str | None, flags: Flags, overrides: Overrides, hooks: Hooks | None
) -> None:
    from common.runtime import allocator

    # Importing and tracing make millions of objects and little garbage. Looking for it took a tenth
    # of a short run, so it is done less often, and never among the libraries' own objects.
    is_command = allocator.is_command(f"{method}_jax.main")
    if is_command:
        gc.set_threshold(50_000)
    from common.runs.opening import method_of
    from common.runtime import hosts

    if is_command:
        gc.freeze()
    with hosts.leaving_promptly(is_command), reported():
        if isinstance(method, str):
            method = method_of({"method": method}, flags.workdir)
        # These three find the method by themselves, as it may be in an exported file.
        if flags.mode == "predict":
            _predict(method, flags, overrides)
        elif flags.mode == "eval":
            _evaluate(method, flags, overrides)
        elif flags.mode == "export":
            _export(method, flags, overrides)
        else:
            method = method or _named_method(flags, overrides)
            if flags.mode == "train":
                _train(method, flags, overrides, hooks)
            else:
                _check(method, flags, overrides)


def _named_method(flags: Flags, overrides: Overrides) -> Method:
    from common.config import read_config
    from common.runs import workdir
    from common.runs.opening import method_of

    if flags.uses_saved_config:
        return method_of(workdir.read_record(flags.workdir), flags.workdir)
    config = read_config(flags.config, overrides.get("recipe", ""))
    if "method" not in config:
        raise InputError(f"{flags.config} names no method; start from a method's default_config()")
    return method_of(config.to_dict(), flags.config)


def _config(method: Method, flags: Flags, overrides: Overrides) -> ConfigDict:
    from common.runs import recipes

    if flags.uses_saved_config:
        return recipes.resumed_config(method, flags.workdir, overrides, flags.config)
    return recipes.command_config(method, flags.config, overrides)


def _train(method: Method, flags: Flags, overrides: Overrides, hooks: Hooks | None) -> None:
    from common import comparison
    from common.runs import experiment
    from common.runtime import allocator, hosts

    config = experiment.checked(method, _config(method, flags, overrides))
    allocator.restart_with_huge_pages(config, f"{method.name}_jax.main")
    allocator.reuse_freed_memory(config)
    _join_hosts(flags)
    experiment.train_and_evaluate(method, config, flags.workdir, hooks)
    if hosts.is_lead():
        comparison.print_after_run(flags.workdir)


def _evaluate(method: Method | None, flags: Flags, overrides: Overrides) -> None:
    from common import comparison
    from common.runs.evaluation import evaluate_into
    from common.runtime import hosts

    _join_hosts(flags)
    _, folder = evaluate_into(method, flags.model, overrides, None, protocol_of(flags), flags.out)
    if hosts.is_lead():
        comparison.print_after_run(folder)


def _check(method: Method, flags: Flags, overrides: Overrides) -> None:
    from common.runs import experiment

    print(experiment.describe(method, _config(method, flags, overrides)))


def _export(method: Method | None, flags: Flags, overrides: Overrides) -> None:
    from common.inference.exports import export

    words = {} if flags.words is None else {"words": flags.words}
    print(export(method, flags.workdir, flags.out, overrides, **words))


def _predict(method: Method | None, flags: Flags, overrides: Overrides) -> None:
    from common.inference import page, table
    from common.inference.predictor import Predictor
    from common.inference.querying import check_queries

    if (flags.video is None) == (flags.features is None):
        raise InputError("predict needs either --video, or --features and --duration")
    if flags.video and flags.duration is not None:
        raise InputError("--duration goes with --features; a video's is read from its file")
    # A long video takes minutes to embed, so the other flags are checked first.
    check_queries(flags.query)
    if flags.plot:
        from common.inference import plot  # matplotlib is slow to import.

        plot.check(flags.plot, len(flags.query))
    if flags.page:
        page.check(flags.page, [flags.video, flags.features, flags.workdir, *flags.query_features])
    model = Predictor(method, flags.model, overrides, flags.video_model)
    model.check_query_features(len(flags.query), flags.query_features)
    if flags.workdir is None:
        log.info("With no --workdir, the answers come from the pretrained model alone.")
    if flags.video:
        video = model.open_video(flags.video)
    else:
        video = model.open_features(flags.features, flags.duration)
    answers = video.locate_all(flags.query, flags.query_features)
    if has_table := table.is_wanted(flags.format):
        table.show(table.render([[answer] for answer in answers]))
    else:
        table.show("\n".join(answer.line for answer in answers))
    table.show_notes(answers, has_table, video.extractor is not None)
    if flags.page:
        page.write_page(flags.page, video, answers)
        log.info(f"The page is {flags.page}")
    if flags.plot:
        video.plot(answers, flags.plot)


def _join_hosts(flags: Flags) -> None:
    from common.runtime import hosts

    given = (flags.coordinator, flags.num_processes, flags.process_id)
    if any(value is not None for value in given):
        if None in given or not 0 <= flags.process_id < flags.num_processes:
            raise InputError(
                "give --coordinator, --num_processes and --process_id together, with "
                "--process_id from 0 to one less than --num_processes"
            )
        hosts.join_hosts(*given)
    else:
        hosts.join_slurm_step()
