"""The fold over Dask's partitions: each is summarised where it is, and the summaries are merged as a tree."""

import copy
import functools
import io
import itertools
import math
import pickle
import pkgutil
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from estimand.data.fold import as_task
from estimand.data.foreign import is_a
from estimand.errors import DataError
from estimand.numerics.blas_threads import one_blas_thread

T = TypeVar("T")

_FAN_IN = 8
# How the names of a shuffle's tasks begin: on disk, between workers, and by tasks alone.
_SHUFFLE_TASKS = ("shuffle-partition", "shuffle-barrier", "group-")


class _Packer(cloudpickle.Pickler):
    """Leaves out the data that a function refers to, and what has been computed from it."""

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "_stays_behind"):
            return type(None), ()
        if hasattr(type(value), "_for_workers"):
            return object.__new__, (type(value),), value._for_workers()
        if is_a(value, "numba.core.dispatcher", "Dispatcher") and re.fullmatch(
            r"estimand\.[\w.]+:\w+", name := f"{value.__module__}:{value.__qualname__}"
        ):
            # By name, since a compiled loop that is sent whole is compiled again instead of being read from its cache.
            return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


class _Shipped:
    """A function that is pickled once however many tasks call it, and only if it leaves this process."""

    def __init__(self, function: Callable[..., Any] | None, packed: bytes = b"") -> None:
        self._function, self._packed = function, packed

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._packed:
            _Packer(file := io.BytesIO()).dump(self._function)
            self._packed = file.getvalue()
        return _Shipped, (None, self._packed)

    def __call__(self, *arguments: Any) -> Any:
        return as_task(self._function or pickle.loads(self._packed), *arguments)


def _summarise(
    summarise: Callable[[Sequence[Any], int], T], order: Sequence[int], start: int, *groups: Any
) -> T | DataError:
    pieces = [piece for group in groups for piece in (group.pieces if isinstance(group, _Together) else [group])]
    try:
        with one_blas_thread():
            return summarise([pieces[place] for place in order], start)
    except DataError as error:
        # As a summary, so that the error is that of the first bad row and not of the quickest worker.
        return error.with_traceback(None)


def _merged(merge: Callable[[T, T], T], *summaries: Any) -> Any:
    if errors := [summary for summary in summaries if isinstance(summary, DataError)]:
        return errors[0]
    # A merge may work in place, and Dask runs a task again if its worker is lost.
    return functools.reduce(merge, map(copy.deepcopy, summaries))


class _Together:
    """The same partition of several frames."""

    def __init__(self, *pieces: Any) -> None:
        self.pieces = pieces

    def __len__(self) -> int:
        if len(lengths := {len(piece) for piece in self.pieces}) > 1:
            raise _misaligned()
        return lengths.pop()


def _misaligned() -> DataError:
    return DataError("the Dask inputs must have the same rows in the same partitions; take them from one frame")


def _shuffles(partitions: Sequence[Delayed]) -> frozenset[str]:
    names = (key[0] if isinstance(key, tuple) else key for key in partitions[0].dask)
    return frozenset(name for name in names if isinstance(name, str) and name.startswith(_SHUFFLE_TASKS))


def _check_one_shuffle(groups: Sequence[Sequence[Delayed]]) -> None:
    """Each array that is made from a frame repeats the frame's shuffles, and their rows come out in any order."""
    if len(groups) > 1 and len(set(map(_shuffles, groups))) > 1:
        raise DataError(
            "the Dask inputs come from separate shuffles (a merge, sort or set_index), so their rows may be in "
            "different orders; pass columns of one frame, slice them from one array, or persist() the frame first"
        )


def _frame_partitions(frames: Sequence[Any]) -> list[Delayed]:
    import dask.dataframe as dd

    if len({frame.npartitions for frame in frames}) > 1:
        raise _misaligned()
    # As one expression, so that Dask's optimiser reads only these columns and joins their partitions alike.
    together = dd.map_partitions(_Together, *frames, meta=(None, object), enforce_metadata=False)
    return together.to_delayed()


def _array_partitions(array: Any, lengths: Sequence[int] | None = None) -> list[Delayed]:
    if array.ndim not in (1, 2):
        raise DataError(f"the data must have one row for each observation, not the shape {array.shape}")
    if lengths is not None and sum(lengths) != len(array):
        raise DataError(f"the Dask inputs must be equally long, but have {sum(lengths)} and {len(array)} rows")
    chunks = ({} if lengths is None else {0: tuple(lengths)}) | ({1: -1} if array.ndim == 2 else {})
    return list((array.rechunk(chunks) if chunks else array).to_delayed().ravel())


class Partitions:
    """Dask arrays and frames with the same rows. Where their lengths are not known, one pass counts them."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        if odd := [leaf for leaf in leaves if not hasattr(leaf, "ndim")]:
            raise DataError(f"from Dask, the data must be an array or a frame, not a {type(odd[0]).__name__}")
        frames = [leaf for leaf in leaves if not hasattr(leaf, "chunks")]
        unknown = [leaf for leaf in leaves if hasattr(leaf, "chunks") and math.isnan(leaf.shape[0])]
        known = [leaf for leaf in leaves if hasattr(leaf, "chunks") and not math.isnan(leaf.shape[0])]
        places = [id(leaf) for leaf in (*frames, *unknown, *known)]
        self._order = [places.index(id(leaf)) for leaf in leaves]
        groups = ([_frame_partitions(frames)] if frames else []) + [_array_partitions(array) for array in unknown]
        if len({len(group) for group in groups}) > 1:
            raise _misaligned()
        _check_one_shuffle(groups + [_array_partitions(array) for array in known if len(leaves) > 1])
        if groups:
            self._groups: list[list[Any]] = groups
            starts = [0] * len(groups[0])
            lengths = self._run(lambda start, *own: [len(_Together(*own))], list.__add__, dict(enumerate(starts)))
        else:
            lengths = known[0].chunks[0]
        self._groups = groups + [_array_partitions(array, lengths) for array in known]
        *starts, self.length = itertools.accumulate(lengths, initial=0)
        self._starts = {number: start for number, start in enumerate(starts) if lengths[number]}

    def _run(self, summarise: Callable[..., Any], merge: Callable[[T, T], T], starts: dict[int, int]) -> T:
        token, first, join = uuid.uuid4().hex, _Shipped(summarise), _Shipped(functools.partial(_merged, merge))
        level = [
            Task((f"summarise-{token}", number), first, start, *(TaskRef(own[number].key) for own in self._groups))
            for number, start in starts.items()
        ]
        tasks = list(level)
        while len(level) > 1:
            level = [
                Task((f"merge-{token}", len(level), at), join, *(task.ref() for task in level[at : at + _FAN_IN]))
                for at in range(0, len(level), _FAN_IN)
            ]
            tasks += level
        layer = {task.key: task for task in tasks}
        graph = HighLevelGraph.from_collections(token, layer, dependencies=[own[0] for own in self._groups])
        # Set from here, BLAS's threads do not pass into the control of one of Dask's own.
        with one_blas_thread():
            (summary,) = dask.compute(Delayed(level[0].key, graph, layer=token))
        if isinstance(summary, DataError):
            raise summary
        return summary

    def fold(self, summarise: Callable[[Sequence[Any], int], T], merge: Callable[[T, T], T]) -> T | None:
        if not self._starts:
            return None
        return self._run(functools.partial(_summarise, summarise, self._order), merge, self._starts)
