"""Chemists' doubts about a result: its charges, and what its reference may lack."""

import itertools
import math
import warnings
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from raywyck.crystal.elements import SYMBOLS, atomic_number, by_position_in_formula
from raywyck.stability.hull import Hull

_ANION_FORMERS = {atomic_number(s) for s in ("N", "O", "F", "P", "S", "Cl", "As", "Se", "Br", "Te", "I")}
_IONIC = 0.7  # Pauling's difference from which a metal and one of those nearly always form a compound


class _Element(NamedTuple):
    electronegativity: float
    is_metal: bool
    states: tuple[int, ...]


@cache
def _element(z: int) -> _Element:
    from pymatgen.core import Element  # slow to import

    element = Element.from_Z(z)
    with warnings.catch_warnings(action="ignore"):  # noble gases have no electronegativity
        states = {*element.icsd_oxidation_states, *element.common_oxidation_states}
        return _Element(0.0 if math.isnan(element.X) else element.X, element.is_metal, tuple(states))


def is_charge_balanced(amounts: Mapping[int, int]) -> bool | None:
    """Whether ordinary oxidation states sum to zero, with every anion at least as electronegative as every
    cation. An element may mix its states of one sign, as in Fe3O4. None for an alloy or an element."""
    if len(amounts) == 1 or all(_element(z).is_metal for z in amounts):
        return None
    divisor, order = math.gcd(*amounts.values()), sorted(amounts, key=lambda z: _element(z).electronegativity)
    for n_cations in range(1, len(order)):
        # Bit q of each is set if those atoms can carry a total charge of size q.
        positive, negative = (
            _totals(tuple((z, amounts[z] // divisor) for z in part), sign)
            for part, sign in ((order[:n_cations], 1), (order[n_cations:], -1))
        )
        if positive & negative:
            return True
    return False


@lru_cache(maxsize=1 << 16)
def _totals(amounts: tuple[tuple[int, int], ...], sign: int) -> int:
    totals = 1
    for z, count in amounts:
        sizes = [state * sign for state in _element(z).states if state * sign > 0]
        for _ in range(count):
            totals, before = 0, totals
            for size in sizes:
                totals |= before << size
    return totals


def missing_binaries(amounts: Mapping[int, int], hull: Hull) -> str:
    """Such as `Er-Br`. Many pairs have no compound, so a pair counts only if it should form a salt that the
    reference lacks, or if the reference has no binary at all of one of the two."""
    pairs = itertools.combinations(sorted(amounts, key=by_position_in_formula), 2)
    missing = [pair for pair in pairs if not hull.in_binaries >= set(pair) or _lacks_salt(*pair, hull)]
    return " ".join(f"{SYMBOLS[first]}-{SYMBOLS[second]}" for first, second in missing)


def _lacks_salt(metal: int, anion: int, hull: Hull) -> bool:
    """Whether no phase has enough of the anion for the metal's lowest ordinary state, as Gd3I has not."""
    one, other = _element(metal), _element(anion)
    if not (
        one.is_metal and anion in _ANION_FORMERS and other.electronegativity - one.electronegativity >= _IONIC
    ):
        return False
    charge = min((state for state in one.states if state > 0), default=1)
    return hull.richest(anion, metal) < charge / (charge - min(other.states)) - 1e-6
