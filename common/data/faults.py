"""Gathers what is wrong with the input, so that one message lists several faults."""

import contextlib
import reprlib
from collections.abc import Iterator, Sequence
from types import TracebackType

from common.errors import InputError

SHOWN = 8
NAMED = 40
GIVE_UP_AFTER = 200

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


def each_of(names: Sequence[object], most: int = NAMED) -> str:
    """Each in quotes, and past `most` the number of the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(brief, names[:most])) + more


class Faults(contextlib.AbstractContextManager):
    """A `with` block that ends in one `InputError` if any fault was added in it."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, fault: str) -> None:
        self.found.append(fault)
        if len(self.found) >= GIVE_UP_AFTER:
            raise _TooMany

    @contextlib.contextmanager
    def at(self, where: object = None) -> Iterator[None]:
        """Records an `InputError` from the block, after its place, and carries on."""
        try:
            yield
        except InputError as error:
            self.add(f"{where}: {error}" if where else str(error))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, InputError):
            self.found.append(str(error))
        elif error and not isinstance(error, _TooMany):
            return
        if len(self.found) == 1:
            raise InputError(self.found[0]) from None
        if self.found:
            count = f"{'at least ' if kind is _TooMany else ''}{len(self.found)} faults"
            first = f"; the first {SHOWN}" if len(self.found) > SHOWN else ""
            raise InputError("\n  ".join([f"{count}{first}:", *self.found[:SHOWN]])) from None


class _TooMany(Exception):
    """Ends a `Faults` block early, so that a wholly wrong file is refused quickly."""
