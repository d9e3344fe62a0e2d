"""cluster.yaml and the jobs' YAML, offline. Nothing here reaches AWS."""

import re

import botocore.session
import pytest
import ray
import yaml
from botocore.validate import ParamValidator
from ray.autoscaler._private.util import prepare_config, validate_config

from raywyck.settings import ScreenSettings, TrainSettings
from tests.helpers import ROOT

TEXT = (ROOT / "cluster.yaml").read_text()


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults filled in, as `ray up` sees it."""
    return prepare_config(yaml.safe_load(TEXT))


def test_ray_accepts_it(config, monkeypatch):
    monkeypatch.chdir(ROOT)
    validate_config(config)
    assert all(
        (ROOT / source).exists() for source in config["file_mounts"].values() if source.startswith(".")
    )


def test_ec2_accepts_each_node_config(config):
    shape = (
        botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    )
    for node in config["available_node_types"].values():
        request = node["node_config"] | {"MinCount": 1, "MaxCount": 1}
        assert not ParamValidator().validate(request, shape).generate_report()
        assert request["InstanceType"] in shape.members["InstanceType"].enum
    assert ParamValidator().validate(request | {"InstanceMarketOption": {}}, shape).has_errors()


def test_gpus_start_from_zero(config):
    gpu = config["available_node_types"]["gpu"]
    assert gpu["min_workers"] == 0 and gpu["resources"]["GPU"] == 1


def test_it_installs_the_tested_ray():
    assert set(re.findall(r"rayproject/ray:([\d.]+)", TEXT)) == {ray.__version__}
    assert f"\nray=={ray.__version__}\n" in (ROOT / "constraints.txt").read_text()


def test_the_docs_explain_everything_to_fill_in():
    assert all(name in (ROOT / "docs/cluster.md").read_text() for name in re.findall(r"FILL_IN_\w+", TEXT))


@pytest.mark.parametrize("file", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda file: file.name)
def test_the_jobs_settings_are_valid(file, config):
    settings = (TrainSettings if file.name.startswith("train") else ScreenSettings).load(
        str(file), {"out": "x"}
    )
    most = getattr(settings, "max_actors", None) or getattr(settings, "workers", 1)
    assert most <= config["available_node_types"]["gpu"]["max_workers"]
