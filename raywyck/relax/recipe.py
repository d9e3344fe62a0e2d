"""A potential as something that can be sent to a worker, which then needs none of the driver's files."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from raywyck.crystal.elements import SUPPORTED
from raywyck.relax import chgnet
from raywyck.relax.potential import AnyPotential


@dataclass(frozen=True)
class Recipe:
    name: str  # also names its energy scale
    make: Callable[[torch.device], AnyPotential]
    elements: frozenset[int]
    fits_dft: bool  # whether its results can be set against MP's corrected DFT energies
    needs_mp2020: bool = False  # whether its own energies still lack those corrections


CHGNET = Recipe(chgnet.NAME, chgnet.CHGNet, frozenset(SUPPORTED), fits_dft=True)


def load_recipe(potential: str, weights: str | None = None) -> Recipe:
    if potential == "chgnet":
        return CHGNET
    from raywyck.relax.matgl_loading import matgl_recipe  # importing matgl takes seconds

    return matgl_recipe(weights)
