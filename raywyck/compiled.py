"""Compiling functions with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """The machine code is kept on disk, if Numba finds a folder that it can write.

    There is no `fastmath`: with it, code that was just compiled rounds differently from code that was loaded.
    """
    try:
        return cast(Function, njit(cache=True, error_model="numpy")(function))
    except RuntimeError:
        return cast(Function, njit(error_model="numpy")(function))
