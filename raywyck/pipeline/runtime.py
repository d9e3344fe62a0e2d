"""Getting a Ray: the caller's, the cluster's that RAY_ADDRESS names, or a quiet embedded one."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
import ray.data

_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process reads


@contextmanager
def ray_session(cpus: int | None = None) -> Iterator[None]:
    """Ends only a Ray that it started. `cpus` limits an embedded one."""
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with tempfile.TemporaryDirectory(prefix="raywyck-") as home:
        try:
            if os.environ.get("RAY_ADDRESS"):
                ray.init(**quiet)
            else:
                with _environment(_self_contained(Path(home))), _without_stderr():
                    ray.init("local", num_cpus=cpus, include_dashboard=False, **quiet)
            _quieten_ray_data()
            yield
        finally:
            ray.shutdown()


def versions() -> dict[str, str]:
    return {
        name: version(name) for name in ("raywyck", "ray", "torch", "chgnet", "pyxtal", "pymatgen", "moyopy")
    }


def count_resource(name: str) -> int:
    return int(ray.cluster_resources().get(name, 0))


def one_block_each(items: Sequence[Any]) -> "ray.data.Dataset":
    """Rows with the one column `item`. Ray sizes blocks by bytes, blind to the work that a row stands for."""
    return ray.data.from_items([{"item": item} for item in items], override_num_blocks=len(items))


def _self_contained(home: Path) -> dict[str, str]:
    """The environment in which Ray's processes contact nothing outside the machine."""
    # A head asks the clouds' metadata addresses unless its HOME has this file, so it gets a HOME of its own.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_BACKEND_LOG_LEVEL": "fatal",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    }


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's native code announces that it was told to be quiet. Failures still arrive, as exceptions."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _quieten_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for name in ("ray.data", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
