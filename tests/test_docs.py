"""The README's and the tutorial's commands, in their order."""

import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT
from tests.pipeline.runs import summary, table


@pytest.fixture
def follow(cli, shared_ray, tmp_path, monkeypatch):
    """Runs a page's `raywyck` commands and its Python in a folder that has the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page):
        names = {}
        for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if language == "python":
                exec(block, names)
            for command in re.findall(r"(?:^|&& )raywyck (.*)", block, re.MULTILINE):
                code, _, err = cli(*shlex.split(command, comments=True))
                assert code == 0, err
        return names

    return run


def test_the_readme(follow, tmp_path):
    follow("README.md")
    first = summary(tmp_path / "runs/first")
    assert (
        first["candidates"] == 100 and first["hits"] >= 60 and (tmp_path / "runs/first/report.html").is_file()
    )
    assert len([*(tmp_path / "dft").glob("*/INCAR")]) == 10


def test_the_tutorial(follow, tmp_path):
    names = follow("docs/tutorial.md")
    assert [(abs(r["e_above_hull"]) < 0.03, r["hit"]) for r in table(tmp_path / "runs/mine")] == [
        (True, False)
    ] * 4
    assert len([*(tmp_path / "dft").glob("*/POTCAR.spec")]) == 5
    assert len([*(tmp_path / "cifs").iterdir()]) == summary(tmp_path / "runs/variants")["hits"]
    assert names["again"].energy_per_atom == pytest.approx(
        names["best"].properties["energy_per_atom"], abs=5e-3
    )


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
