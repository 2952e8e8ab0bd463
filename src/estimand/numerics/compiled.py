"""How every compiled loop is compiled. Importing this imports Numba."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code would crash the process, or compute something else. zlib's format has a checksum."""

    def reduce(self, compiled_loop: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled_loop)), level=0)

    def rebuild(self, target_context: Any, payload: bytes) -> Any:
        return super().rebuild(target_context, pickle.loads(zlib.decompress(payload)))


class _DispensableCache(caching.FunctionCache):
    """Numba's own cache lets any failure to read or write stop the call. This one starts afresh."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            return self._forget()

    def save_overload(self, signature: Any, compiled_loop: Any) -> None:
        try:
            super().save_overload(signature, compiled_loop)
        except Exception:
            # The index is written first, and may now point to the code of an older version.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, releasing the interpreter, dividing by zero as NumPy does, and cached on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        loop = numba.njit(nogil=True, error_model="numpy", **options)(function)
        if loop is function:  # NUMBA_DISABLE_JIT
            return np.errstate(all="ignore")(function)
        # In a read-only container there is nowhere to keep the cache, and each process compiles its own.
        with suppress(RuntimeError):
            loop._cache = _DispensableCache(function)
        return loop

    return decorate
