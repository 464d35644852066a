"""Downloads a data set from its publishers, lays it out where its config looks, and checks it.

The same command goes on where it stopped, and picks up files that you fetched by hand.
"""

import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from common.downloads.sources import SETS
from common.downloads.steps import lay_out
from common.errors import InputError, reported
from common.flags import Parser
from common.messages import show_messages
from common.paths import refuse_urls

EXAMPLE = """\
example:
  cotel download cooking
  cotel train --config=configs/custom.py --config.data.root=data/cooking

docs/benchmark-data.md lists each set's files, sizes and terms.
"""


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("cotel download", __doc__, EXAMPLE)
    add = parser.add_argument
    add("name", choices=list(SETS), metavar="NAME", help=f"one of {', '.join(SETS)}")
    add("--out", metavar="DIR", help="the set's folder (default: data/NAME, and data for glove)")
    add(
        "--mirror",
        type=web_address,
        metavar="URL",
        help="a copy of a data folder, at http:// or https://, to use in place of the publishers",
    )
    show_messages()
    with reported():
        flags = parser.parse_args(argv)
        if flags.out == "":
            parser.error("--out is empty")
        refuse_urls({"--out": flags.out})
        out = Path(flags.out).expanduser() if flags.out else None
        try:
            lay_out(flags.name, out, flags.mirror or "")
        except OSError as error:
            raise InputError(f"cannot lay out {flags.name}: {error}") from None


def web_address(text: str) -> str:
    """argparse reports the ValueError, under this function's name."""
    parts = urllib.parse.urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(text)
    return text.rstrip("/")


if __name__ == "__main__":
    main()
