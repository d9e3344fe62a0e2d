"""Drawing latent samples, decoding them, and validating the genes."""

from collections.abc import Collection, Sequence
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from raywyck.crystal.gene import Gene
from raywyck.errors import InputError
from raywyck.generator.encoding import N_ELEMENT_CLASSES, Encoded, decode, encode
from raywyck.generator.model import Model

BLOCK = 4096  # samples that share a seed; changing it changes every run's candidates


class Loss(StrEnum):
    """Why a sample did not become a candidate, in the order of the checks."""

    NO_ELEMENT = "no_element"
    ELEMENT_TWICE = "element_twice"
    ELEMENT_WITHOUT_SITE = "element_without_site"
    FIXED_SITE_TWICE = "fixed_site_twice"
    TOO_MANY_ATOMS = "too_many_atoms"
    KNOWN = "known"
    REPEAT = "repeat"


class Sampler:
    """Samples the model's latent density or, as in the paper, adds noise to the latents of given genes."""

    def __init__(
        self, model: Model, elements: Collection[int], near: Sequence[Gene], noise: float, seed: int
    ) -> None:
        self._model, self._noise, self._seed = model, noise, seed
        self._allowed = torch.isin(torch.arange(N_ELEMENT_CLASSES), torch.tensor(list(elements)))
        n_slots = model.vae.architecture.n_slots
        if too_wide := next((gene for gene in near if len(gene.elements) > n_slots), None):
            raise InputError(f"{too_wide.formula} has more elements than the {n_slots} that the model takes")
        self._centres = model.vae.posterior(encode(near, n_slots))[0] if near else None
        self._max_atoms = max([model.max_atoms, *(gene.n_atoms for gene in near)])

    def sample(self, block: int) -> list[Gene | Loss]:
        """The block's canonical genes, and the reason in place of each invalid one."""
        state = np.random.SeedSequence([self._seed, block]).generate_state(1, np.uint64)
        decoded = self._model.vae.generate(
            self._latents(torch.Generator().manual_seed(int(state[0]))), self._allowed
        )
        faults = self._faults(decoded)
        failed = torch.stack(list(faults.values()), dim=1)
        is_valid, reasons = ~failed.any(dim=1), list(faults)
        genes = iter(decode(decoded.select(is_valid)))
        return [
            next(genes).canonical() if valid else reasons[first]
            for valid, first in zip(is_valid.tolist(), failed.byte().argmax(dim=1).tolist(), strict=True)
        ]

    def _latents(self, generator: torch.Generator) -> Tensor:
        if self._centres is None:
            return self._model.density.sample(BLOCK, generator)
        centres = self._centres[torch.randint(len(self._centres), (BLOCK,), generator=generator)]
        return centres + self._noise * torch.randn(centres.shape, generator=generator)

    def _faults(self, genes: Encoded) -> dict[Loss, Tensor]:
        vae, used, ordered = self._model.vae, genes.numbers > 0, genes.numbers.sort(dim=1).values
        atoms = vae.atoms(genes)
        return {
            Loss.NO_ELEMENT: ~used.any(dim=1),
            Loss.ELEMENT_TWICE: ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > 0)).any(dim=1),
            Loss.ELEMENT_WITHOUT_SITE: (used & (atoms == 0)).any(dim=1),
            Loss.FIXED_SITE_TWICE: ((genes.counts.sum(dim=1) > 1) & ~vae.is_free[genes.groups]).any(dim=1),
            Loss.TOO_MANY_ATOMS: atoms.sum(dim=1) > self._max_atoms,
        }
