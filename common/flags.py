"""Command lines that take `--config.FIELD=VALUE` beside their own flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from common.errors import InputError
from common.paths import refuse_urls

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

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses a URL for each argument whose type gives a `Path`."""
        flags = super().parse_args(args, namespace)
        for action in self._actions:
            given = getattr(flags, action.dest, None)
            paths = [x for x in (given if type(given) is list else [given]) if isinstance(x, Path)]
            refuse_urls({str([*action.option_strings, action.metavar or action.dest][0]): paths})
        return flags

    def parse_with_overrides(
        self, argv: Sequence[str]
    ) -> tuple[argparse.Namespace, dict[str, str]]:
        """The flags, and the config overrides by dotted name. A bare override means True."""
        for flag in {word.partition("=")[0] for word in argv if word.startswith(PREFIX)}:
            self.add_argument(flag, dest=flag, nargs="?", const="True", help=argparse.SUPPRESS)
        flags = self.parse_args(argv)
        given = vars(flags).items()
        return flags, {n.removeprefix(PREFIX): v for n, v in given if n.startswith(PREFIX)}
