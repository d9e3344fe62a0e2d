import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from raywyck.cli import main
from raywyck.relax.chgnet import CHGNet
from raywyck.relax.device import dedicate_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
dedicate_process()


@pytest.fixture(scope="session")
def data():
    """The Materials Project tables, which are not part of this repository."""
    folder = os.environ.get("RAYWYCK_TEST_DATA")
    if not folder:
        pytest.skip("RAYWYCK_TEST_DATA names no folder of Materials Project tables")
    return Path(folder)


@pytest.fixture(scope="session")
def potential():
    return CHGNet(torch.device("cpu"))


@pytest.fixture(scope="session")
def stock():
    """chgnet's own model, as an ASE calculator."""
    from chgnet.model import CHGNetCalculator

    return CHGNetCalculator(use_device="cpu", on_isolated_atoms="ignore")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit code, stdout and stderr."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def shared_ray():
    """One embedded Ray for the tests that do it no harm."""
    from raywyck.pipeline.runtime import ray_session

    with ray_session(cpus=2):
        yield
