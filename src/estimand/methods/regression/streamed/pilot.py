"""Draw the rows that a streamed regression starts from: a random sample, and enough of every level and direction."""

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.design import MAX_COLUMNS, Design
from estimand.data.fold import or_none
from estimand.data.frames import Labels
from estimand.data.parts import Parts, within
from estimand.data.weights import Weighting
from estimand.errors import DataError
from estimand.methods.regression.basis import choose
from estimand.methods.regression.response import Response
from estimand.methods.regression.streamed.pieces import Piece, PieceReader, SurveyInputs, without_rows
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

PILOT_ROWS = 1 << 15
_ROWS_OF_LEVEL = 16
_MOST_BREAKERS = 1 << 12


class Survey(NamedTuple):
    """For each level, `levels` has how many of its rows were drawn, and the numbers of a few that were not.

    `groups` has the levels of each formula's random effects, which need no rows in the pilot.
    """

    n: float
    rows: int
    missing: int
    drawn: list[Arguments]
    levels: dict[Hashable, tuple[int, list[int]]]
    groups: dict[tuple[int, str], set[Any]]
    weighting: Weighting | None = None

    def merge(self, other: "Survey") -> "Survey":
        levels = dict(self.levels)
        for key, (count, spare) in other.levels.items():
            own = levels.get(key, (0, []))
            levels[key] = own[0] + count, (own[1] + spare)[:_ROWS_OF_LEVEL]
        weighting = or_none(Weighting.merge)(self.weighting, other.weighting)
        groups = self.groups | {key: own | self.groups.get(key, set()) for key, own in other.groups.items()}
        return _checked(Survey(*map(operator.add, self[:4], other[:4]), levels, groups, weighting))  # type: ignore[call-arg]

    @property
    def lacking(self) -> Array:
        """The numbers of the rows that would give each level its share."""
        wanted = [spare[: max(_ROWS_OF_LEVEL - count, 0)] for count, spare in self.levels.values()]
        return np.unique(np.concatenate([[], *wanted])).astype(np.int64)


def _checked(survey: Survey) -> Survey:
    if len(survey.levels) > 2 * MAX_COLUMNS:
        names = [key[0][1] or "the response" for key in survey.levels]  # type: ignore[index]
        raise _too_many(max(set(names), key=names.count))
    return survey


def _too_many(name: str) -> DataError:
    return DataError(
        f"the model has over {MAX_COLUMNS:,} coefficients, the limit; is {name} meant to have so many levels?"
    )


def _flags(response: Response) -> dict[tuple[int, str], Labels]:
    """Kinds of row that decide which solver is used or what it says, as factors of the rows in use."""
    flags = {"censored": None if response.upper is None else response.observed != response.upper}
    flags["several trials"] = None if response.trials is None else response.trials > 1
    flags["events"] = response.y > 0
    return {(-2, name): Labels(flag.view(np.int8), (False, True)) for name, flag in flags.items() if flag is not None}


def _survey(reader: PieceReader, rate: float, piece: Arguments, start: int) -> Survey:
    inputs, designs, response = reader.read(SurveyInputs, piece)
    if response is None:
        return Survey(0, 0, inputs.n_missing, [], {}, {})
    assert isinstance(inputs, SurveyInputs)
    used = np.arange(inputs.length) if inputs.rows is None else inputs.rows
    rng = own_rng(start)
    picked = np.sort(rng.choice(len(used), rng.binomial(len(used), rate), replace=False))
    if reader.model.is_curve and designs[0].dense.is_column:
        x = designs[0].dense.x[used]  # the pilot must have its ends
        picked = np.union1d(picked, [x.argmin(), x.argmax()])
    levels: dict[Hashable, tuple[int, list[int]]] = {}
    for key, labels in ({key: labels[used] for key, labels in inputs.factors.items()} | _flags(response)).items():
        counts, drawn = (
            np.bincount(codes, minlength=len(labels.levels)) for codes in (labels.codes, labels.codes[picked])
        )
        if np.count_nonzero(counts) > MAX_COLUMNS + 1:
            raise _too_many(key[1] or "the response")
        is_spare = ((drawn < _ROWS_OF_LEVEL) & (counts > 0)).take(labels.codes)
        is_spare[picked] = False
        spare = np.flatnonzero(is_spare)
        spare = start + used[spare[np.argsort(labels.codes[spare], kind="stable")]]
        ends = np.cumsum(np.where(drawn < _ROWS_OF_LEVEL, counts - drawn, 0))
        for code in np.flatnonzero(counts):
            own = spare[ends[code - 1] if code else 0 : ends[code]]
            levels[key, labels.levels[code]] = int(drawn[code]), own[:_ROWS_OF_LEVEL].tolist()
    groups = {key: set(own) for key, own in inputs.groupings.items()}
    return Survey(response.n, len(used), inputs.n_missing, [piece.take(used[picked])], levels, groups, inputs.weighting)


def _fetch(parts: Parts, numbers: Array) -> list[Arguments]:
    def pick(piece: Arguments, start: int) -> list[Arguments]:
        return [piece.take(own)] if len(own := within(numbers, start, piece.length)) else []

    return parts.fold(pick, operator.iadd) if len(numbers) else []


def draw(parts: Parts, reader: PieceReader, size: int) -> tuple[Survey, Arguments]:
    """One pass; another if few rows are usable; and another if a level is too rare to have been drawn."""
    survey = parts.fold(functools.partial(_survey, reader, min(size / len(parts), 1.0)), Survey.merge)
    if not survey.rows:
        raise DataError("there are no rows to fit: each has a missing value or no weight")
    if survey.rows < len(parts) / 4:
        survey = parts.fold(functools.partial(_survey, reader, min(size / survey.rows, 1.0)), Survey.merge)
    return survey, Arguments.joined([piece for piece in survey.drawn if piece.length] + _fetch(parts, survey.lacking))


def tie_breakers(parts: Parts, reader: PieceReader, designs: Sequence[Design], response: Response) -> list[Arguments]:
    """Rows in which columns that are redundant in the pilot are not. It takes no pass if none is."""
    bases = [choose(design, response.weight) for design in designs]
    if not any(basis.dropped for basis in bases):
        return []
    bases = [basis.over(without_rows(basis.design)) for basis in bases]

    def thinned(numbers: Array) -> Array:
        return np.sort(own_rng().permutation(numbers)[:_MOST_BREAKERS])

    def find(piece: Arguments, start: int) -> Any:
        inputs, own, rows = reader.read(Piece, piece)
        if rows is None:
            return None
        pairs = zip(bases, own, strict=True)
        bad = functools.reduce(operator.or_, (basis.breaks_tie(d.stored_like(basis.design)) for basis, d in pairs))
        return start + thinned(np.flatnonzero(bad) if inputs.rows is None else inputs.rows[np.flatnonzero(bad)])

    return _fetch(parts, parts.fold(find, lambda a, b: thinned(np.r_[a, b])))
