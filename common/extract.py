"""Embeds the frames of a folder of videos with a pretrained image-text model.

The same command goes on where it stopped, and adds new videos.
"""

from collections.abc import Sequence
from pathlib import Path

from common.data.faults import SHOWN
from common.errors import InputError, reported
from common.flags import Parser
from common.messages import show_messages
from common.paths import refuse_urls
from common.pretrained.model_files import DEFAULT_MODEL

EXAMPLE = f"""\
example, with sentences in my_data/train.jsonl:
  cotel extract my_videos --out=my_data/features
  cotel train --config=configs/custom.py --config.data.root=my_data \\
      --config.data.text_encoder={DEFAULT_MODEL}
"""


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("cotel extract", __doc__, EXAMPLE)
    add = parser.add_argument
    add("videos", type=Path, metavar="VIDEO_FOLDER", help="searched at any depth; or one video")
    add("--out", type=Path, required=True, help="gets VID.npy for each video, and extraction.json")
    add(
        "--model",
        default=DEFAULT_MODEL,
        help="SigLIP, as a hub name with any @REVISION, or a folder (default: %(default)s)",
    )
    add("--fps", type=float, default=1.0, help="frames embedded for each second (default: 1)")
    show_messages()
    with reported():
        flags = parser.parse_args(argv)
        refuse_urls({"--model": flags.model})
        # Imported late, so that --help needs no extra and a missing one is reported.
        from common.runtime.devices import enable_compilation_cache
        from common.video.folders import extract

        enable_compilation_cache()
        failed = extract(flags.videos.expanduser(), flags.out.expanduser(), flags.model, flags.fps)
        if failed:
            first = f"; the first {SHOWN}" if len(failed) > SHOWN else ""
            causes = [f"{path} {cause}" for path, cause in failed.items()][:SHOWN]
            raise InputError("\n  ".join([f"videos left out: {len(failed):,}{first}", *causes]))


if __name__ == "__main__":
    main()
