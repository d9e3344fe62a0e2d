"""Descending into a minimum of the surrogate. A step of the engine would cost as much as a whole descent."""

import numpy as np

from raywyck.compiled import compiled
from raywyck.crystal.groups import Floats
from raywyck.engine.batch import N_STRAINS
from raywyck.surrogate.energy import Sums, Surrogate, energy
from raywyck.surrogate.geometry import Frame, Placed

_LONGEST_STEP = 0.5  # A
_STRAIN_LEVER = 4.0  # A: a strain counts as the displacement that it causes over this length
_SITE_STIFFNESS, _CELL_STIFFNESS = 5.0, 15.0  # first guesses for one atom, in eV/A^2 and in eV
_GROW, _SHRINK = 1.6, 0.4
_PATIENCE = 6  # steps over which progress is measured
_SETTLED = 5e-4  # eV/atom of progress
_FURTHER_GAIN = 6.0  # times its progress is the most that a descent is expected to gain


@compiled
def descend(
    model: Surrogate, frame: Frame, step: Floats, placed: Placed, sums: Sums, most_steps: int, ceiling: float
) -> tuple[float, int]:
    """BFGS, which changes `step`. It gives up once it is unlikely to end under `ceiling`.

    Returns the energy per atom, and the number of evaluations.
    """
    n, n_atoms, inverse = len(step), len(frame.positions), _first_inverse_hessian(frame)
    gradient, new_gradient, move, trial = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    lowest, radius = energy(model, frame, step, placed, sums, gradient) / n_atoms, _LONGEST_STEP
    history = np.empty(most_steps)
    for count in range(most_steps):
        history[count] = lowest
        progress = history[count - _PATIENCE] - lowest if count >= _PATIENCE else np.inf
        if not np.isfinite(lowest) or progress < _SETTLED or lowest - _FURTHER_GAIN * progress > ceiling:
            return lowest, count + 1
        _multiply(inverse, gradient, move)
        longest = 1e-12
        for i in range(n):
            longest = max(longest, abs(move[i]) * (_STRAIN_LEVER if i < N_STRAINS else 1.0))
        for i in range(n):
            move[i] *= -min(1.0, radius / longest)
            trial[i] = step[i] + move[i]
        found = energy(model, frame, trial, placed, sums, new_gradient) / n_atoms
        if np.isfinite(found):
            _learn(inverse, move, gradient, new_gradient)
        if found < lowest:
            lowest, radius = found, min(_GROW * radius, _LONGEST_STEP)
            for i in range(n):
                step[i], gradient[i] = trial[i], new_gradient[i]
        else:
            radius = _SHRINK * min(radius, longest)
    return lowest, most_steps + 1


@compiled
def _first_inverse_hessian(frame: Frame) -> Floats:
    inverse = np.zeros((frame.n_parameters, frame.n_parameters))
    for site, n_atoms in enumerate(frame.multiplicities):
        for column in frame.columns[site]:
            inverse[column, column] = 1 / (_SITE_STIFFNESS * n_atoms)
    for k in range(N_STRAINS):
        inverse[k, k] = 1 / (_CELL_STIFFNESS * len(frame.positions))
    return inverse


@compiled
def _multiply(matrix: Floats, vector: Floats, product: Floats) -> None:
    """For a symmetric matrix. Summed row after row, it runs on vector instructions."""
    product.fill(0)
    for i in range(len(vector)):
        factor = vector[i]
        for j in range(len(vector)):
            product[j] += matrix[i, j] * factor


@compiled
def _learn(inverse: Floats, move: Floats, before: Floats, after: Floats) -> None:
    """Updates the inverse Hessian from the gradients at a move's ends, unless the energy curved downwards."""
    n, curvature, expected = len(move), 0.0, 0.0
    change, pulled = np.empty(n), np.empty(n)
    for i in range(n):
        change[i] = after[i] - before[i]
    _multiply(inverse, change, pulled)
    for i in range(n):
        curvature += move[i] * change[i]
        expected += pulled[i] * change[i]
    if curvature > 1e-10:
        for i in range(n):
            along = ((1 + expected / curvature) * move[i] - pulled[i]) / curvature
            across = move[i] / curvature
            for j in range(n):
                inverse[i, j] += along * move[j] - across * pulled[j]
