"""Genes: a space group and, per element, its Wyckoff sites."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from raywyck.crystal.elements import SYMBOLS, atomic_number, reduced_formula
from raywyck.crystal.groups import ENANTIOMORPHS, LETTERS, group, relabellings
from raywyck.errors import InputError

MAX_ATOMS = 1000  # in the primitive cell; MP's largest has 444


@dataclass(frozen=True)
class Gene:
    """Make one with `Gene.of` or `Gene.parse`, which validate it."""

    space_group: int
    elements: tuple[int, ...]  # atomic numbers, ascending
    letters: tuple[str, ...]  # per element, one letter for each site, in the order of `LETTERS`

    @classmethod
    def of(cls, space_group: int, sites: Iterable[tuple[int, str]]) -> "Gene":
        """From pairs of an atomic number and a Wyckoff letter, in any order."""
        positions = group(space_group).positions
        letters: dict[int, str] = {}
        for z, letter in sorted(sites):
            if letter not in positions:
                raise InputError(
                    f"group {space_group} has no position {letter}: its last is {[*positions][-1]}"
                )
            letters[z] = letters.get(z, "") + letter
        if not letters:
            raise InputError("the gene has no sites")
        for letter, count in Counter("".join(letters.values())).items():
            if count > 1 and not positions[letter].freedom:
                raise InputError(f"the fixed site {positions[letter].label} is used {count} times")
        gene = cls(space_group, tuple(letters), tuple(map(_ordered, letters.values())))
        check_size(gene.n_atoms)
        return gene

    @classmethod
    def parse(cls, space_group: int | str, sites: str) -> "Gene":
        """From text such as `62` and `Ca:4c O:4c,8d Ti:4b`."""
        number = re.fullmatch(r"(\d{1,9})(\.0*)?", str(space_group).strip())
        if not number:
            raise InputError(f"space group {space_group!r} is not a number from 1 to 230")
        positions = group(int(number[1])).positions
        pairs = []
        for term in re.sub(r"\s*([:,])\s*", r"\1", sites).replace("α", "A").split():
            if not re.fullmatch(r"\w+:\d+[a-zA](,\d+[a-zA])*", term):
                raise InputError(f"{term!r} is not of the form O:4c,8d")
            symbol, labels = term.split(":")
            for label in labels.split(","):
                letter = label[-1]
                if letter in positions and positions[letter].label != label:
                    raise InputError(f"group {number[1]} has {positions[letter].label}, not {label}")
                pairs.append((atomic_number(symbol), letter))
        return cls.of(int(number[1]), pairs)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """The sites, as pairs of an atomic number and a letter."""
        for z, letters in zip(self.elements, self.letters, strict=True):
            for letter in letters:
                yield z, letter

    @property
    def sites(self) -> str:
        """The text that `parse` reads, elements in alphabetical order."""
        positions = group(self.space_group).positions
        by_symbol = sorted(zip((SYMBOLS[z] for z in self.elements), self.letters, strict=True))
        return " ".join(f"{s}:{','.join(positions[x].label for x in letters)}" for s, letters in by_symbol)

    @property
    def amounts(self) -> dict[int, int]:
        """Atoms of each element in the primitive cell."""
        space_group = group(self.space_group)
        return {
            z: sum(space_group.positions[x].multiplicity for x in letters) // len(space_group.centring)
            for z, letters in zip(self.elements, self.letters, strict=True)
        }

    @property
    def n_atoms(self) -> int:
        return sum(self.amounts.values())

    @property
    def formula(self) -> str:
        return reduced_formula(self.amounts)

    def canonical(self) -> "Gene":
        """The spelling shared by all relabellings, and by both members of an enantiomorphic pair."""
        number = ENANTIOMORPHS.get(self.space_group, self.space_group)
        return Gene(number, self.elements, _least_spelling(number, self.letters))

    def digest(self) -> int:
        """64 bits that identify the canonical gene. Model folders store these, so they must never change."""
        gene = self.canonical()
        text = f"{gene.space_group} {gene.sites}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def check_size(n_atoms: int) -> None:
    if n_atoms > MAX_ATOMS:
        raise InputError(f"{n_atoms} atoms in the cell are over the limit of {MAX_ATOMS}")


def _ordered(letters: str) -> str:
    return "".join(sorted(letters, key=LETTERS.index))


@lru_cache(maxsize=1 << 16)
def _least_spelling(space_group: int, letters: tuple[str, ...]) -> tuple[str, ...]:
    # The elements only break ties, so that all crystals of one prototype have the same letters.
    spellings = {tuple(_ordered(x.translate(table)) for x in letters) for table in relabellings(space_group)}
    return min(spellings, key=lambda spelling: (sorted(spelling), spelling))
