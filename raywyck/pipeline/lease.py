"""One driver at a time in a folder, on any file system that lists what was just written."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from raywyck.errors import RaywyckError
from raywyck.report.progress import note
from raywyck.storage import Location

FOLDER = ".drivers"

_BEAT = 1.0  # seconds
_DEAD_AFTER = 12.0  # seconds without a beat, measured here, so that the drivers' clocks need not agree


@contextmanager
def lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Yields a check, for before a step that two drivers must not both take.

    Each driver writes a file of its own and then looks for others, so the later of two sees the earlier.
    """
    own, stop = folder / FOLDER / uuid.uuid4().hex, threading.Event()

    def beat() -> None:
        own.write_json({"host": socket.gethostname(), "process": os.getpid(), "time": time.time()})

    def keep_beating() -> None:
        while not stop.wait(_BEAT):
            with suppress(OSError):  # a full disk or a lost connection also shows in the work itself
                if own.is_file():
                    beat()

    def check() -> None:
        if not own.is_file():
            raise RaywyckError(f"another raywyck took over {folder} while this one was stalled")

    beat()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        _outlast([file for file in (folder / FOLDER).files() if file.name != own.name], folder)
        yield check
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            own.remove()


def _outlast(others: list[Location], folder: Location) -> None:
    """Remove the files of drivers that have died. Raises if one is alive."""
    if not others:
        return
    note(f"checking that no other raywyck is working in {folder}")
    first, deadline = [_last_beat(file) for file in others], time.monotonic() + _DEAD_AFTER
    while time.monotonic() < deadline:
        time.sleep(_BEAT)
        for file, before in zip(others, first, strict=True):
            if (now := _last_beat(file)) and now != before:
                raise RaywyckError(f"{folder} is in use by process {now['process']} on {now['host']}")
    for file in others:
        file.remove()


def _last_beat(file: Location) -> dict[str, object] | None:
    with suppress(RaywyckError):  # it has finished since, or died while writing
        return dict(file.read_json())
    return None
