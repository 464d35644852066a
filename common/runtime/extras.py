"""Optional dependencies."""

import contextlib
import importlib.metadata
from collections.abc import Iterator

from common.errors import InputError


@contextlib.contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into the command that mends it, however the package was installed."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra: pip install 'cotel-jax[{extra}]' ({error})"
        ) from None


def cuda_fault() -> str | None:
    """Separate pip commands can install two CUDA versions, whose cuDNN and NCCL have one path."""
    names = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    if not all(list(importlib.metadata.distributions(name=name)) for name in names):
        return None
    return (
        f"{' and '.join(names)} are both installed, and one has overwritten the other's files. "
        "Make a new environment, and give all extras to one command, as in "
        "pip install '.[cuda,torch]'"
    )
