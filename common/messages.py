"""Notes and warnings for the user. They go to standard error, so standard output stays data."""

import logging
import unicodedata

COMMAND = "cotel"  # As it is installed.
# These turn the direction of all that follows them on a line.
_TURNING = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

log = logging.getLogger("moments")


def printable(text: str) -> str:
    """One line, without what a terminal would obey or UTF-8 cannot hold."""
    hidden, others = ("Cc", "Cs", "Zl", "Zp"), f"\ufffe\uffff{_TURNING}"
    return "".join(" " if unicodedata.category(c) in hidden or c in others else c for c in text)


def printable_lines(message: str) -> str:
    """A file's name in it may hold anything. Bytes that are not UTF-8 show as their codes."""
    text = message.encode(errors="backslashreplace").decode()
    return "\n".join(map(printable, text.split("\n")))


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def show_messages() -> None:
    """Prints `log` on standard error. Commands call it; a library user configures logging."""
    log.handlers = [logging.StreamHandler()]
    log.handlers[0].setFormatter(_Printable())
    log.setLevel(logging.INFO)
    log.propagate = False
