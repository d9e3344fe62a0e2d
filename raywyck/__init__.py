"""Discover new, stable inorganic crystals."""

from raywyck.api import Relaxation, Run, load_run, relax_structures, screen, train
from raywyck.errors import InputError, RaywyckError, SettingsError

__all__ = [
    "InputError",
    "RaywyckError",
    "Relaxation",
    "Run",
    "SettingsError",
    "load_run",
    "relax_structures",
    "screen",
    "train",
]
