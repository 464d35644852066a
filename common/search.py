"""Finds each sentence's moments in a folder of videos, with a trained model or without one.

For each query it lists the best videos, best first: as a table on a terminal, and otherwise as
lines of the prediction format.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from common.errors import InputError, reported
from common.flags import Parser
from common.messages import log, show_messages

EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the run, as in `cotel predict`.

examples:
  cotel search my_videos --query="opens the fridge"
  cotel search my_videos --query="opens the fridge" --top=3 --clips=found --page=found.html
  cotel search my_videos --query="opens the fridge" --workdir=runs/custom
"""
WEAKER = {
    "matcher": "the matcher's own vectors, which know only what it was trained on",
    "window": "their best windows' scores, which say little of whether the thing is there",
}


def main(argv: Sequence[str] | None = None) -> None:
    show_messages()
    with reported():
        flags, overrides = _parser().parse_with_overrides(sys.argv[1:] if argv is None else argv)
        _search(flags, overrides)


def _search(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    # These import JAX, which --help does without.
    from common.inference import display, page, predictor, querying, searching, table
    from common.video import listing

    # Extracting may take hours, so the flags are checked first.
    top = searching.TOP if flags.top is None else flags.top
    querying.check_queries(flags.query)
    searching.check_top(top)
    searching.check_folder(flags.folder)
    if flags.clips:
        has_videos = bool(listing.sort_files(flags.folder).videos)
        searching.check_clips(flags.folder, flags.clips, has_videos)
    elif flags.all_clips:
        raise InputError("--all_clips goes with --clips, the folder to save them in")
    if flags.page:
        page.check(flags.page, [flags.workdir, *flags.query_features])
    model = predictor.open_model(flags.workdir, flags.video_model, overrides)
    model.check_query_features(len(flags.query), flags.query_features)

    folder = searching.VideoFolder(flags.folder, model, flags.features, flags.fps)
    if weaker := WEAKER.get(model.presence_from):
        log.warning(
            f"warning: {flags.workdir} has no image-text model at hand that compares sentences "
            f"with these features. Videos are ranked by {weaker}"
        )
    files = flags.query_features or [None] * len(flags.query)
    has_table, is_read = table.is_wanted(flags.format), True
    hits: list[searching.Found] = []
    saved = skipped = 0
    for qid, (query, file) in enumerate(zip(flags.query, files, strict=True)):
        best = folder.search(query, top, file)
        hits += best
        if all(found.answer.present is False for found in best):
            absent = f'"{query}" is {display.VERDICTS[False]}'
            log.info(f"{absent}, in any of the videos. The nearest follow.")
        if has_table:
            is_read &= table.show(table.render([[found.answer for found in best]]))
        for rank, found in enumerate(best, 1):
            clips = []
            if flags.clips and found.answer.present is False and not flags.all_clips:
                skipped += 1
            elif flags.clips:
                clips = folder.try_clips(found, flags.clips, rank)
            saved += len(clips)
            if not has_table:
                is_read &= table.show(found.line(qid, clips))
        if not (is_read or flags.page or flags.clips):
            break
    table.show_notes([hit.answer for hit in hits], has_table, folder.extractor is not None)
    if saved:
        log.info(f"Clips in {flags.clips}: {saved:,}")
    if skipped:
        log.info(
            f"Answers that got no clip, as they are {display.VERDICTS[False]}: {skipped:,}. "
            "--all_clips saves them too"
        )
    if flags.page:
        page.write_page(flags.page, folder, hits)
        log.info(f"The page is {flags.page}")
    if folder.left_out:
        raise InputError(searching.describe_left_out(folder.left_out))


def _parser() -> Parser:
    def path(text: str) -> Path:
        return Path(text).expanduser()

    parser = Parser("cotel search", __doc__, EXAMPLES)
    add = parser.add_argument
    add("folder", type=path, metavar="FOLDER", help="videos at any depth, or extracted features")
    add("--query", action="append", required=True, help="a sentence; repeat the flag for more")
    add("--top", type=int, help="videos for each query (default: 5)")
    add("--workdir", help="a run, or an exported model's file or hub name (default: untrained)")
    add("--format", choices=("table", "json"), help="default: a table only on a terminal")
    add("--page", type=path, help="an .html file that gets the answers, to look at and play")
    add("--clips", type=path, help="a folder that gets each moment as an .mp4")
    add("--all_clips", action="store_true", help="also of answers that are probably not there")
    add(
        "--features",
        "--out",
        type=path,
        help="where the videos' features are kept (default: FOLDER/features)",
    )
    add("--fps", type=float, help="rows for each second, of new features or where no video is")
    add("--video_model", help="where the features' SigLIP is now; for new ones, any SigLIP")
    add(
        "--query_features",
        action="append",
        type=path,
        default=[],
        help="one for each --query, as in `cotel predict`",
    )
    return parser


if __name__ == "__main__":
    main()
