"""Progress on stderr: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

_LINE_EVERY = 15.0  # seconds


def note(message: object) -> None:
    sys.stderr.write(f"{message}\n")


@contextmanager
def stage(name: str, unit: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more units are done."""
    if not sys.stderr.isatty():
        lines = _Lines(name, unit, total, done)
        yield lines.advance
        lines.write()
        return
    columns = (
        bars.TextColumn("{task.description:9}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(unit),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task(name, total=total, completed=done)
        yield lambda count: bar.advance(task, count)


class _Lines:
    def __init__(self, name: str, unit: str, total: int, done: int) -> None:
        self.name, self.unit, self.total = name, unit, total
        self.done = self.done_before = done
        self.began = self.last_written = time.monotonic()
        self.written: int | None = None
        self.write()

    def advance(self, count: int) -> None:
        self.done += count
        if time.monotonic() - self.last_written > _LINE_EVERY:
            self.write()

    def write(self) -> None:
        if self.done == self.written:
            return
        self.last_written, self.written = time.monotonic(), self.done
        line = f"{self.name}: {self.done:,} of {self.total:,} {self.unit}"
        if self.done > self.done_before:
            rate = (self.done - self.done_before) / (self.last_written - self.began)
            line += (
                f", {rate:,.2f} a second, {timedelta(seconds=round((self.total - self.done) / rate))} left"
            )
        note(line)
