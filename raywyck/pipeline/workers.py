"""What the executor needs of its workers, and whether a command gets Ray's or plain local processes."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from raywyck.pipeline.local import LocalWorkers
from raywyck.runs.lease import Lease
from raywyck.settings import PoolSettings

MOST_WITHOUT_RAY = 2000  # candidates; in a larger run the seconds that Ray takes to start do not matter
FEW_SHARDS = 8  # a small run has up to this many

T = TypeVar("T")
Item = dict[str, Any]  # a row of Ray Data, whose `item` names a shard


class ShardWork(Protocol):
    """A stage's work on any one shard."""

    @property
    def use_gpu(self) -> bool: ...

    @property
    def processes_per_gpu(self) -> int: ...

    def start(self) -> None:
        """Loads the potential in this process."""

    def prepare(self, item: Item) -> Item:
        """The part that needs no potential. CPU tasks do it for a GPU's actor."""

    def __call__(self, item: Item) -> Item: ...


class Workers(Protocol):
    """A task whose process dies is run again, so each must be safe to repeat."""

    def count(self, resource: str) -> int: ...

    def uses_gpu(self, device: str) -> bool: ...

    def shortage(self, resource: str, needed: int) -> str | None: ...

    def check_is_shared(self, held: Lease) -> None: ...

    def map(self, task: Callable[[Any], T], items: Sequence[Any]) -> Generator[T, None, None]:
        """The results, in the order of the items."""

    def measure(self, work: ShardWork, shards: Sequence[str], settings: PoolSettings) -> Iterator[Item]:
        """The results, as they come."""


def may_do_without_ray(n_candidates: int) -> bool:
    """Not if the run is large, or if the user has a Ray already."""
    has_ray = os.environ.get("RAY_ADDRESS") or ("ray" in sys.modules and sys.modules["ray"].is_initialized())
    is_daemon = multiprocessing.current_process().daemon  # Python lets it start no children
    return n_candidates <= MOST_WITHOUT_RAY and not (has_ray or is_daemon)


@contextmanager
def workers_for(settings: PoolSettings, n_candidates: int, local: LocalWorkers) -> Iterator[Workers]:
    """`local` if they will do. Otherwise they are ended, and Ray's take their place."""
    if may_do_without_ray(n_candidates):
        yield local
        return
    local.close()
    from raywyck.pipeline.runtime import ray_session  # takes over a second to import

    with ray_session(settings.cpus) as cluster:
        yield cluster
