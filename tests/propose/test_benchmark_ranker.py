"""The ranker that orders the guesses of the benchmark on MP-20."""

import importlib

import numpy as np
import pytest

from raywyck.starts.library import load_library
from tests.helpers import ROOT

NACL = {11: 1, 17: 1}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "jobs" / "benchmarks")
    return importlib.import_module


@pytest.fixture(scope="module")
def halides():
    return load_library().where(lambda _, __, own: len(own) == 2 and bool(own & {9, 17, 35, 53}))


def test_a_formulas_own_templates_tell_it_nothing(script, halides):
    blind = halides.where(lambda _, formula, __: formula != "NaCl")
    assert len(blind) < len(halides)
    one, other = (script("gene_choices").choice_for(library, NACL) for library in (halides, blind))
    assert one.genes == other.genes
    for features in ("votes", "replaced", "of_genes", "of_slots", "of_pairs"):
        np.testing.assert_allclose(getattr(one, features), getattr(other, features), atol=1e-9)


def test_a_fitted_ranker_gives_probabilities_and_puts_rock_salt_first(script, halides):
    ranker = script("gene_ranker").GeneRanker(halides.where(lambda _, formula, __: formula != "NaCl"))
    shares = ranker.log_shares(NACL)
    assert max(shares, key=shares.get).space_group == 225
    assert np.exp([*shares.values()]).sum() == pytest.approx(1, abs=0.05)
    assert ranker.log_shares({11: 7, 17: 11}) == {}
