"""A ranker of the genes that templates offer a formula. It learns from those templates alone.

Each template is predicted from the others of its stoichiometry and cell size. A small network sees how they
vote, and how the elements would sit in each gene, and learns to correct the votes.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from gene_choices import Choice, choice_for
from torch import Tensor, nn

from raywyck.crystal.gene import Gene
from raywyck.propose.encoding import element_features
from raywyck.starts.library import Library

WIDTH, LAYERS, DROPOUT = 64, 2, 0.1
NETWORKS, EPOCHS, BATCH_SIZE = 2, 8, 64

Example = tuple[Choice, int]  # with the index of the true gene


def _two_layers(hidden: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(nn.LazyLinear(hidden), nn.SiLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


class _Exchange(nn.Module):
    """Each slot hears from every other, through the description of their distances."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.ends = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.update = _two_layers(2 * WIDTH, WIDTH, DROPOUT)

    def forward(self, slots: Tensor, pairs: Tensor) -> Tensor:
        normed = self.norm(slots)
        hearing, heard = self.ends(normed).chunk(2, dim=-1)
        messages = nn.functional.silu(hearing[:, :, None] + heard[:, None] + pairs) * pairs
        return slots + self.update(messages.mean(dim=2) + normed)


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = element_features()
        self.own = nn.Parameter(0.02 * torch.randn(len(self.features), WIDTH))
        self.element, self.replaced, self.gene, self.slot = (nn.LazyLinear(WIDTH) for _ in range(4))
        self.pair = _two_layers(WIDTH, WIDTH)
        self.exchanges = nn.ModuleList(_Exchange() for _ in range(LAYERS))
        self.summary, self.correction = _two_layers(WIDTH, WIDTH, DROPOUT), _two_layers(WIDTH, 1)

    def forward(self, choices: Sequence[Choice]) -> Tensor:
        """Log probabilities (choices, genes), padded. All the formulas have equally many elements."""

        def joined(name: str, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.concatenate([getattr(choice, name) for choice in choices]), dtype=dtype)

        counts, votes = [len(choice.genes) for choice in choices], joined("votes")
        genes, pairs = self.gene(joined("of_genes") / 4), self.pair(joined("of_pairs"))
        slots = (self.element(self.features) + self.own)[joined("elements", torch.long)]
        slots += 0.3 * self.replaced(self.features)[joined("replaced", torch.long)]
        slots += self.slot(joined("of_slots") / 2) + genes[:, None]
        for exchange in self.exchanges:
            slots = exchange(slots, pairs)
        summaries = self.summary(torch.cat([slots.mean(dim=1), genes], dim=1))
        owners = torch.repeat_interleave(torch.tensor(counts))
        rivals = torch.zeros(len(choices), WIDTH).index_add(0, owners, summaries * votes.exp()[:, None])
        odds = votes + self.correction(torch.cat([summaries, rivals[owners]], dim=1))[:, 0]
        return nn.utils.rnn.pad_sequence(list(odds.split(counts)), True, -1e4).log_softmax(dim=1)


class GeneRanker:
    def __init__(self, library: Library) -> None:
        """Fits it, which takes some minutes for MP-20's training split."""
        self.library, examples = library, []
        for row in range(len(library)):
            gene = library.template(row).crystal().gene.canonical()
            choice = choice_for(library, gene.amounts)
            if choice and len(choice.genes) > 1 and gene in choice.genes:
                examples.append((choice, choice.genes.index(gene)))
        self._networks = [_fitted(examples, seed) for seed in range(NETWORKS)]

    @torch.no_grad()
    def log_shares(self, amounts: Mapping[int, int]) -> dict[Gene, float]:
        """The log of the probability of each likely gene, for a primitive cell with these atoms."""
        if not (choice := choice_for(self.library, amounts)):
            return {}
        shares = torch.cat([network([choice]) for network in self._networks]).mean(dim=0)
        return dict(zip(choice.genes, shares.tolist(), strict=True))


def _fitted(examples: Sequence[Example], seed: int) -> _Network:
    torch.manual_seed(seed)
    network, generator = _Network(), random.Random(seed)
    network([examples[0][0]])  # The lazy layers learn their sizes.
    batches = [batch for _ in range(EPOCHS) for batch in _batches(examples, generator)]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.004, len(batches), pct_start=0.15)
    for batch in batches:
        odds, truths = network([choice for choice, _ in batch]), torch.tensor([true for _, true in batch])
        optimiser.zero_grad()
        (nn.functional.nll_loss(odds, truths, reduction="sum") / BATCH_SIZE).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network.eval()


def _batches(examples: Sequence[Example], generator: random.Random) -> list[list[Example]]:
    by_size = defaultdict(list)
    for example in generator.sample(examples, len(examples)):
        by_size[example[0].elements.shape[1]].append(example)
    batches = [own[i : i + BATCH_SIZE] for own in by_size.values() for i in range(0, len(own), BATCH_SIZE)]
    return generator.sample(batches, len(batches))
