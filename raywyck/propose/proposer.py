"""The kinds of proposer: one lists its candidates, one draws samples to choose from, and one searches."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raywyck.crystal.gene import Gene, canonical_digest
from raywyck.files.inputs import Material, Skipped
from raywyck.potentials.spec import PotentialSpec
from raywyck.propose.model import Model
from raywyck.propose.near import Substituter
from raywyck.propose.ranker import Ranker
from raywyck.propose.sampling import BLOCK, Rejection
from raywyck.propose.scoring import COMPARED, appraise
from raywyck.propose.search import Searched
from raywyck.propose.selection import PASSED, REJECTIONS
from raywyck.settings import ScreenSettings
from raywyck.stability.hull import Hull
from raywyck.stability.novelty import NO_INDEX, Digests, Index, KnownSet, contains

_APPRAISAL = {"predicted_e_above_hull": np.float64, **COMPARED}


@dataclass(frozen=True)
class Request:
    """What a proposer is given."""

    settings: ScreenSettings
    model: Model
    elements: Collection[int]  # those that the run's first potential has
    known: KnownSet
    hull: Hull  # of the reference that the first potential's energies are set against
    potentials: Sequence[PotentialSpec] = ()  # the run's refiner, if it has one, and its first


@dataclass(frozen=True)
class Listed:
    identity: dict[str, Any]  # the options that the candidates depend on; a run folder refuses others
    candidates: Sequence[Material | Skipped]


@dataclass(frozen=True)
class Sampled:
    identity: dict[str, Any]
    method: dict[str, Any]  # the versions and constants that they depend on; a run grows only under the same
    sample: Callable[
        [int], list[Gene | Rejection]
    ]  # the `BLOCK` canonical samples of the block with that number
    known: Digests
    keep_known: bool
    ranker: Ranker | None
    substituter: Substituter | None = None  # Its analogues take the place of every second sample.
    index: Index = NO_INDEX  # known too

    def knows(self, genes: Sequence[Gene | None], digests: Digests) -> NDArray[np.bool_]:
        return contains(self.known, digests) | self.index.knows(genes, digests)

    def block(self, number: int) -> pa.Table:
        """A row for each sample, with `code` saying whether it passed. A prediction of NaN becomes null."""
        samples, origins = self.sample(number), ["vae"] * BLOCK
        if self.substituter:
            samples[::2], origins[::2] = zip(*self.substituter.sample(number, BLOCK // 2), strict=True)
        genes = [sample if isinstance(sample, Gene) else None for sample in samples]
        codes = np.array(
            [REJECTIONS.index(s) if isinstance(s, Rejection) else PASSED for s in samples], np.int8
        )
        groups = [gene.space_group if gene else None for gene in genes]
        sites = [gene.sites if gene else None for gene in genes]
        digests = np.array(
            [
                canonical_digest(group, own) if group and own else 0
                for group, own in zip(groups, sites, strict=True)
            ],
            np.int64,
        )
        is_known = self.knows(genes, digests)
        if not self.keep_known:
            codes[(codes == PASSED) & is_known] = REJECTIONS.index(Rejection.KNOWN)
        columns = {
            "sample": np.arange(BLOCK) + number * BLOCK,
            "code": codes,
            "digest": digests,
            "space_group": pa.array(groups, pa.int64()),
            "sites": pa.array(sites, pa.string()),
        }
        if self.substituter:
            columns["origin"] = pa.array(origins)
        if self.ranker:
            columns |= {name: np.zeros(BLOCK, kind) for name, kind in _APPRAISAL.items()}
            if passed := [gene for gene, code in zip(genes, codes, strict=True) if gene and code == PASSED]:
                formulas = np.array([gene.formula_digest() for gene in passed], np.int64)
                found = appraise(passed, self.ranker, is_known[codes == PASSED])
                for name, values in (found | {"formula": formulas}).items():
                    columns[name][codes == PASSED] = values
        return pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})


Proposer = Listed | Sampled | Searched
