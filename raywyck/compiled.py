"""Compiling functions with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, but infinities keep their meaning.
_LOOSE_ARITHMETIC = {"reassoc", "contract", "arcp", "nsz", "afn"}


def compiled(function: Function, **options: Any) -> Function:
    """The machine code is kept on disk, if Numba finds a folder that it can write."""
    try:
        return cast(Function, njit(cache=True, error_model="numpy", **options)(function))
    except RuntimeError:
        return cast(Function, njit(error_model="numpy", **options)(function))


def compiled_loosely(function: Function) -> Function:
    return compiled(function, fastmath=_LOOSE_ARITHMETIC)
