"""The failures that a command reports with one message and no traceback."""

import contextlib
import sys
from collections.abc import Iterator

from common.messages import printable_lines


class ReportedError(Exception):
    """A failure whose message says all that the user needs."""

    status = 1


class InputError(ReportedError):
    """A file, flag or config value that cannot be used."""

    status = 2


class TrainingError(ReportedError):
    """A run that cannot go on: a loss is not finite, or its files cannot be written."""


class Interrupted(ReportedError):
    """A run that saved its state and stopped because of SIGTERM or Ctrl-C."""

    status = 143


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Turns a `ReportedError` into its message on standard error and its exit status."""
    try:
        yield
    except ReportedError as error:
        print(printable_lines(f"error: {error}"), file=sys.stderr)
        raise SystemExit(error.status) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
