"""How every compiled loop is compiled. Importing this imports Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, releasing the interpreter, dividing by zero as NumPy does, and cached on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        loop = numba.njit(nogil=True, error_model="numpy", **options)(function)
        # In a read-only container there is nowhere to keep the cache, and each process compiles its own.
        with suppress(RuntimeError):
            loop.enable_caching()
        return loop

    return decorate
