"""Spending one round's budget: on rival searches, on more of what they found, and on scouts for the next."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from raywyck.propose import variety
from raywyck.propose.campaign.experience import Experience
from raywyck.propose.campaign.options import SUBSTITUTIONS, Knowledge, Option
from raywyck.propose.sampling import BLOCK
from raywyck.stability.hits import rival_systems
from raywyck.stability.hull import Hull, Phase, System

# Runs a task on each item, in workers, and joins the options that they give.
InWorkers = Callable[[Callable[[Any], list[Option]], Sequence[Any]], list[Option]]
T = TypeVar("T")

_SCOUTING = 0.16  # of a round that is neither the first nor the last
_LEAST_SHARE = 0.15  # of the scouts, for the VAE and for substitution
_SAMPLES_PER_SCOUT, _SUBSTITUTIONS_PER_SCOUT = 48, 24
_BLOCKS_PER_ROUND = 10**6  # so that no two rounds draw the same samples

# A rival search relaxes a subsystem's likeliest genes: the first number of them in any case, and up to the
# second if they have a fair chance.
_BINARY_RIVALS, _OTHER_RIVALS = (2, 6), (5, 20)
_FAIR_CHANCE = 0.16
_LIKELY = 0.3  # the chance from which a subsystem's gene is reckoned with, in the systems above it
_USUAL_BINARY_RIVALS, _USUAL_OTHER_RIVALS = 4, 9
_SURVIVES = 0.5  # the chance that a contender is still on the hull after the search
_CANDIDATES_PER_SYSTEM_WEIGHED = 7
_SYSTEMS_PER_TASK = 16

_UNWANTED = 0.1  # the factor on the merit of an offer that would take a share further beyond its limit


@dataclass(frozen=True)
class Plan:
    options: list[Option]
    searched: list[System]  # the subsystems whose rival search is among the options


@dataclass(frozen=True)
class _Offer(Generic[T]):
    item: T
    system: System
    worth: float  # contenders expected
    cost: int = 1  # candidates


def plan_round(
    knowledge: Knowledge,
    experience: Experience,
    number: int,
    budget: int,
    is_last: bool,
    adapts: bool,
    in_workers: InWorkers,
) -> Plan:
    """`adapts` says whether the scouts' shares follow what each source has found."""
    plan = _search_rivals(
        knowledge, experience, budget - round(budget * _SCOUTING * (not is_last)), in_workers
    )
    searched = experience.searched | set(plan.searched)
    left, first_block = budget - len(plan.options), number * _BLOCKS_PER_ROUND
    if left:
        share = (_share_of_substitution(experience) if adapts else 0.5) if knowledge.parents else 0.0
        taken = {contender.system for contender in experience.contenders} | set(plan.searched)
        blocks = range(math.ceil(share * left * _SUBSTITUTIONS_PER_SCOUT / SUBSTITUTIONS))
        drawn = in_workers(knowledge.substitutions, [first_block + block for block in blocks])
        _add_scouts(plan, drawn, round(share * left), taken, searched, knowledge.is_varied)
        left = budget - len(plan.options)
        blocks = range(math.ceil(left * _SAMPLES_PER_SCOUT / BLOCK))
        _add_scouts(
            plan,
            in_workers(knowledge.samples, [first_block + block for block in blocks]),
            left,
            taken,
            searched,
            knowledge.is_varied,
        )
    return Plan(list(map(knowledge.with_start, plan.options)), plan.searched)


def rival_search(options: Iterable[Option]) -> list[Option]:
    """Those of one subsystem's options that its search relaxes."""
    ranked = sorted(options, key=lambda option: -option.chance)
    if not ranked:
        return []
    least, most = _BINARY_RIVALS if len(ranked[0].gene.elements) == 2 else _OTHER_RIVALS
    return ranked[: max(least, min(most, sum(option.chance > _FAIR_CHANCE for option in ranked)))]


def rivals_by_system(
    knowledge: Knowledge, systems: Iterable[System], in_workers: InWorkers, breadth: int = 1
) -> dict[System, list[Option]]:
    """The smallest systems go first, so that the larger ones' genes compete with what is expected of them."""
    found, expected = defaultdict(list), list[Phase]()
    for _, alike in itertools.groupby(sorted(systems, key=lambda system: (len(system), system)), key=len):
        listed = list(alike)
        tasks = [
            listed[first : first + _SYSTEMS_PER_TASK] for first in range(0, len(listed), _SYSTEMS_PER_TASK)
        ]
        for option in in_workers(partial(knowledge.rivals, expected=Hull(expected), breadth=breadth), tasks):
            found[option.gene.elements].append(option)
            if option.chance > _LIKELY:
                expected.append(option.phase)
    return found


def _search_rivals(knowledge: Knowledge, experience: Experience, budget: int, in_workers: InWorkers) -> Plan:
    """Whole searches of the systems that have contenders compete with single genes in searched systems."""

    def unsearched(system: System) -> list[System]:
        return [part for part in rival_systems(system) if part not in searched]

    searched, counts = set(experience.searched), Counter(one.system for one in experience.contenders)
    discovered = [(system, count) for system, count in counts.items() if experience.is_searched(system)]
    waiting = [_Offer(s, s, count, len(unsearched(s))) for s, count in counts.items() if unsearched(s)]
    waiting = [offer for offer in waiting if knowledge.can_search(offer.system)]
    weighed = [
        offer.item
        for offer, _ in zip(
            _varied(waiting, discovered, knowledge.is_varied),
            range(math.ceil(budget / _CANDIDATES_PER_SYSTEM_WEIGHED)),
            strict=False,
        )
    ]
    revisited = {system for system in experience.fruitful if experience.is_searched(system)}
    options = rivals_by_system(knowledge, {p for s in weighed for p in unsearched(s)} | revisited, in_workers)

    offers: list[_Offer[System | Option]] = [
        _Offer(option, system, option.worth) for system in sorted(revisited) for option in options[system]
    ]
    for system in weighed:
        rivals = [option for part in unsearched(system) for option in rival_search(options[part])]
        worth = _SURVIVES * counts[system] + sum(option.worth for option in rivals)
        offers.append(_Offer(system, system, worth, max(len(rivals), 1)))

    plan = Plan([], [])
    for offer in _varied(offers, discovered, knowledge.is_varied):
        if isinstance(offer.item, Option):
            parts, chosen = [], [offer.item] * (offer.item.chance > _FAIR_CHANCE)
        else:
            parts = unsearched(offer.system)
            chosen = [option for part in parts for option in rival_search(options[part])]
        if len(plan.options) + len(chosen) <= budget:
            plan.options.extend(chosen)
            plan.searched.extend(parts)
            searched.update(parts)
    return plan


def _share_of_substitution(experience: Experience) -> float:
    """Each source's share grows with the square of the contenders that a candidate of it has brought."""
    own, other = (((experience.found[s] + 1) / (experience.spent[s] + 4)) ** 2 for s in ("template", "vae"))
    return min(max(own / (own + other), _LEAST_SHARE), 1 - _LEAST_SHARE)


def _add_scouts(
    plan: Plan,
    options: Iterable[Option],
    count: int,
    taken: set[System],
    searched: set[System],
    is_varied: bool,
) -> None:
    """One contender is enough to earn a system its search, so the scouts go to different ones if they can.

    They prefer systems whose subsystems have been searched, where that search costs less.
    """
    planned = {option.gene for option in plan.options}
    distinct = {option.gene: option for option in options if option.gene not in planned}
    offers, places = [], Counter(taken)
    for option in sorted(distinct.values(), key=lambda option: -option.worth):
        system = option.gene.elements
        parts = [part for part in rival_systems(system) if part not in searched and part != system]
        cost = sum(_USUAL_BINARY_RIVALS if len(part) == 2 else _USUAL_OTHER_RIVALS for part in parts)
        offers.append(
            _Offer(option, system, option.worth / (1 + 4 * places[system]), _USUAL_OTHER_RIVALS + cost)
        )
        places[system] += 1
    for offer, _ in zip(_varied(offers, [], is_varied), range(count), strict=False):
        plan.options.append(offer.item)
        taken.add(offer.system)


def _varied(
    offers: Iterable[_Offer[T]], before: Iterable[tuple[System, float]], is_varied: bool
) -> Iterator[_Offer[T]]:
    """By worth for cost, but steered so that the shares of rare earths and of anions keep to their limits.

    `before` are the systems and the worths that count towards those shares already.
    """

    def kind_of(system: System) -> tuple[bool, bool]:
        return not variety.RARE_EARTHS.isdisjoint(system), not variety.ANIONS.isdisjoint(system)

    def count(system: System, worth: float) -> None:
        has_rare_earth, has_anion = kind_of(system)
        excess["rare earths"] += worth * (has_rare_earth - variety.MOST_WITH_RARE_EARTHS)
        excess["no anion"] += worth * (variety.LEAST_WITH_ANIONS - has_anion)

    def merit(kind: tuple[bool, bool]) -> float:
        breaches = (kind[0] and excess["rare earths"] > 0) + (not kind[1] and excess["no anion"] > 0)
        return queues[kind][-1].worth / queues[kind][-1].cost * _UNWANTED ** (breaches * is_varied)

    excess: dict[str, float] = defaultdict(float)
    queues: dict[tuple[bool, bool], list[_Offer[T]]] = defaultdict(list)  # the best last
    for offer in sorted(offers, key=lambda offer: offer.worth / offer.cost):
        queues[kind_of(offer.system)].append(offer)
    for system, worth in before:
        count(system, worth)
    while kinds := [kind for kind, queue in queues.items() if queue]:
        yield (offer := queues[max(kinds, key=merit)].pop())
        count(offer.system, offer.worth)
