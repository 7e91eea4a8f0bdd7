"""Numba for loops that only some corpora need. Importing it takes a fifth of a plan's time."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

Result = TypeVar("Result")


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile at the first call. The result is plain Python, so no other compiled function can call it."""

    @cache
    def kernel() -> Callable[..., Result]:
        from numba import njit

        return njit(cache=True, nogil=True)(function)

    @wraps(function)
    def call(*arguments: Any) -> Result:
        return kernel()(*arguments)

    return call
