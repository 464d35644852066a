"""SIGTERM, turned into a request to stop at a step that every host agrees on."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Gives `should_stop(step)`, which every host calls at every step."""
    if jax.process_count() > 1:  # jax.distributed catches the signal and tells the other hosts.
        yield multihost_utils.reached_preemption_sync_point
    elif threading.current_thread() is not threading.main_thread():
        yield lambda step: False
    else:
        received = threading.Event()
        before = signal.signal(signal.SIGTERM, lambda *_: received.set())
        try:
            yield lambda step: received.is_set()
        finally:
            signal.signal(signal.SIGTERM, before)
