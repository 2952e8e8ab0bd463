"""Turn a formula's terms into columns, named and ordered as formulaic does. Factors stay codes."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy import sparse

from estimand.data.design import INTERCEPT, MAX_COLUMNS, Design, check_width
from estimand.data.fold import BLOCK, fold
from estimand.errors import DataError
from estimand.numerics.types import Array

# A design with no more cells than this is faster as a plain matrix.
_FEW_CELLS = 1 << 16
# With two levels each, more factors than this have more cells than a model may have coefficients.
_MOST_CROSSED = int(math.log2(MAX_COLUMNS))

# The factors of a product, each with whether it leaves out a reference level.
Product = tuple[tuple[str, bool], ...]


class Coding(NamedTuple):
    """A categorical factor's levels, and the contrasts that turn them into columns."""

    levels: tuple[Any, ...]
    contrasts: Any = None


class _FactorColumns(NamedTuple):
    """A factor's columns: either numbers, or each row's one column (-1 for none)."""

    names: list[str]
    columns: Sequence[Array] = ()
    codes: Array | None = None


def _merged(pieces: list[Product]) -> list[Product]:
    """Join each pair of products that differ by one reduced factor into a product with all of its levels."""
    joined: dict[frozenset[tuple[str, bool]], Product] = {}
    for piece in sorted(pieces, key=len):
        factors = frozenset(piece)
        if partners := {rest for factor in piece if factor[1] and (rest := factors - {factor}) in joined}:
            shorter = next(other for other in joined if other in partners)
            whole = tuple((name, reduced and (name, reduced) in shorter) for name, reduced in piece)
            del joined[shorter]
            joined = {frozenset(own): own for own in _merged([*joined.values(), whole])}
        else:
            joined[factors] = piece
    return list(joined.values())


def products(terms: Sequence[Sequence[str]], codings: Mapping[str, Coding]) -> Iterator[Product]:
    """What each term adds to those before it, so that the factors' structure makes no column redundant."""
    spanned: set[frozenset[tuple[str, bool]]] = set()
    for term in terms:
        if (crossed := sum(name in codings for name in term)) > _MOST_CROSSED:
            raise DataError(f"an interaction can cross at most {_MOST_CROSSED} categorical factors, not {crossed}")
        choices = [[(name, True), None] if name in codings else [(name, False)] for name in term]
        pieces = [tuple(factor for factor in choice if factor) for choice in itertools.product(*choices)]
        pieces = [piece for piece in pieces if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, pieces))
        yield from _merged(pieces)


def _categorical(name: str, codes: Array, coding: Coding, reduced: bool) -> _FactorColumns:
    levels, contrasts = list(coding.levels), coding.contrasts
    if contrasts is None:
        contrasts = TreatmentContrasts()
    elif isinstance(contrasts, type):
        contrasts = contrasts()
    elif not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    try:
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
    except ValueError as error:
        raise DataError(f"{name} cannot be coded: {error}") from error
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    names = [pattern.format(name=name, field=field) for field in fields]
    if isinstance(contrasts, TreatmentContrasts):
        column_of = {level: column for column, level in enumerate(fields)}
        return _FactorColumns(
            names, codes=np.array([column_of.get(level, -1) for level in levels], np.int32).take(codes)
        )
    matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=reduced), dtype=float)
    return _FactorColumns(names, [column[codes] for column in matrix.T])


def _joint_index(factors: Sequence[_FactorColumns]) -> Array:
    """Each row's cell among the combinations of coded factors, the first varying fastest."""
    index, width = factors[0].codes, len(factors[0].names)
    assert index is not None
    for factor in factors[1:]:
        assert factor.codes is not None
        index = np.where((index < 0) | (factor.codes < 0), np.int32(-1), index + width * factor.codes)
        width *= len(factor.names)
    return index


def _one_per_row(pieces: Sequence[tuple[Array, Array | None, int]], length: int) -> Any:
    """A CSR matrix from pieces (index, values, width), each of which fills at most one cell in a row."""
    columns, cells = np.empty((length, len(pieces)), np.int32), np.empty((length, len(pieces)))
    starts = [0, *itertools.accumulate(width for *_, width in pieces)]

    def fill(span: slice) -> None:
        for piece, (index, values, _) in enumerate(pieces):
            columns[span, piece] = np.maximum(index[span], 0) + starts[piece]
            cells[span, piece] = index[span] >= 0 if values is None else np.where(index[span] >= 0, values[span], 0.0)

    if length:
        fold(length, fill, lambda first, second: None, BLOCK // 2)
    ends = np.arange(0, columns.size + 1, len(pieces), dtype=np.int32 if columns.size < 2**31 else np.int64)
    return sparse.csr_array((cells.ravel(), columns.ravel(), ends), shape=(length, starts[-1]))


def build(
    terms: Sequence[Sequence[str]], values: Mapping[str, Any], codings: Mapping[str, Coding], length: int
) -> Design:
    """`values` holds each categorical factor's codes, and each numerical factor's columns by name."""

    @functools.cache
    def encoded(name: str, reduced: bool) -> _FactorColumns:
        if name in codings:
            return _categorical(name, values[name], codings[name], reduced)
        return _FactorColumns(list(values[name]), list(values[name].values()))

    shown: list[str] = []
    dense: dict[str, Array] = {}
    coded_names: list[str] = []
    pieces = []
    for product in products(terms, codings):
        factors = [encoded(*factor) for factor in product]
        advice = f"; is {':'.join(name for name, _ in product)} meant to have so many levels?"
        check_width(len(shown) + math.prod(len(factor.names) for factor in factors), advice)
        cells = [cell[::-1] for cell in itertools.product(*(range(len(f.names)) for f in reversed(factors)))]
        names = [":".join(f.names[i] for f, i in zip(factors, cell, strict=True)) for cell in cells]
        if not (factors and cells):
            continue
        shown += names
        # Cells that share their numerical columns differ only in the coded ones.
        groups: dict[tuple[tuple[int, int], ...], list[str]] = {}
        for name, cell in zip(names, cells, strict=True):
            groups.setdefault(tuple((k, i) for k, i in enumerate(cell) if factors[k].codes is None), []).append(name)
        coded = [factor for factor in factors if factor.codes is not None]
        for key, group in groups.items():
            columns = [factors[k].columns[i] for k, i in key]
            numbers = functools.reduce(functools.partial(np.multiply, dtype=float), columns) if columns else None
            if coded:
                pieces.append((_joint_index(coded), numbers, len(group)))
                coded_names += group
            elif numbers is not None:
                dense[group[0]] = numbers

    first = [INTERCEPT] if any(not term for term in terms) else []
    stored = [*first, *dense, *coded_names]
    position = {name: column for column, name in enumerate(stored)}
    if len(position) < len(first + shown):
        raise DataError("two of the formula's columns would have the same name; rename a column or a level")
    if not pieces:
        return Design(stored, length, bool(first), tuple(dense.values()))
    order = np.array([position[name] for name in first + shown])
    design = Design(stored, length, bool(first), tuple(dense.values()), _one_per_row(pieces, length), order)
    if length * len(stored) > _FEW_CELLS:
        return design
    return Design(first + shown, length, bool(first), design.to_array()[:, len(first) :])
