"""Command lines that take `--config.FIELD=VALUE` beside their own flags."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from common.errors import InputError

PREFIX = "--config."


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def parse_with_overrides(
        self, argv: Sequence[str]
    ) -> tuple[argparse.Namespace, dict[str, str]]:
        """The flags, and the config overrides by dotted name. A bare override means True."""
        for flag in {word.partition("=")[0] for word in argv if word.startswith(PREFIX)}:
            self.add_argument(flag, dest=flag, nargs="?", const="True", help=argparse.SUPPRESS)
        flags = self.parse_args(argv)
        given = vars(flags).items()
        return flags, {n.removeprefix(PREFIX): v for n, v in given if n.startswith(PREFIX)}
