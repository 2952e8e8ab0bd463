"""`Online`: the fit of every row so far, from a summary of constant size."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, overload

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import is_number
from estimand.data.grouping import Grouping
from estimand.data.keyed import feed
from estimand.data.parts import used_as
from estimand.data.rows import Rows
from estimand.data.weights import Weighting, is_sampled
from estimand.engine.stacked_solve import Solutions
from estimand.errors import DataError, EstimationError, NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.methods.fit import as_model
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit, Fitted_co
from estimand.results.pooled import pooled_fit
from estimand.results.result import Heading, Part, count
from estimand.tasks.streams.buffer import Buffered
from estimand.tasks.streams.column import ColumnMemory
from estimand.tasks.streams.memory import FORGOTTEN, Memory, State, nothing
from estimand.tasks.streams.weights import WeightedMemory, sum_of

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups

_OPTIONS = ("half_life", "sketch", "truncated", "resolution", "prior")
_ONLY = 0
_FitsKeys = Callable[[list[State]], list[Solutions]]


class OnlineOptions(TypedDict, total=False):
    half_life: float | None
    sketch: bool | None
    truncated: Any
    resolution: float | None
    prior: Any


def _memory_for(
    model: Distribution | None, sketch: bool | None, truncated: Any, resolution: float | None, has_prior: bool = False
) -> Memory:
    if isinstance(model, Nonparametric) and model.needs_every_row:
        raise NeedsMemoryError(f"{type(model).__name__} is made of all the rows, so it has no stream; use es.fit")
    if model is None or isinstance(model, Family):
        return ColumnMemory(model, sketch, truncated, resolution, has_prior)
    if truncated is not None or resolution is not None:
        raise TypeError(f"truncated and resolution need the cdf of one column, which {type(model).__name__} lacks")
    from estimand.tasks.streams.tables import table_memory

    return table_memory(model, sketch, has_prior or bool(model.priors))


class Online(Buffered, Generic[Fitted_co]):
    """Takes rows and forgets them. `fit()` gives at any time what `es.fit` would give on them all.

    Args:
        model: As for `fit`. Without one, the stream keeps a sketch for `select`.
        half_life: The number of later rows after which a row's weight has halved.
        sketch: True keeps the sketch where sufficient statistics would do, for `select`, `gof` and censored rows.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the values were rounded to.
        prior: As for `posterior`.
    """

    @overload
    def __init__(self, model: Fitted_co | type[Fitted_co], **options: Unpack[OnlineOptions]) -> None: ...
    @overload
    def __init__(self: "Online[Any]", model: None = None, **options: Unpack[OnlineOptions]) -> None: ...
    def __init__(
        self,
        model: Fitted_co | type[Fitted_co] | None = None,
        *,
        half_life: float | None = None,
        sketch: bool | None = None,
        truncated: Any = None,
        resolution: float | None = None,
        prior: Any = None,
    ) -> None:
        if callable(model) and not isinstance(model, type | Distribution):
            raise TypeError("a curve has no summary to keep; to fit one to long files, use es.scan and es.fit_curve")
        self.model = None if model is None else as_model(model)
        self._options = dict(zip(_OPTIONS, (half_life, sketch, truncated, resolution, prior), strict=True))
        self._decay = 0.0 if half_life is None else _rate(half_life)
        if self.model is not None and self._decay and any(p.irregular == "edge" for p in self.model.declared.values()):
            raise ValueError(f"an edge of {self.model!r} stays at the most extreme row, so it cannot have a half-life")
        if prior is not None:
            from estimand.bayes.placing import placed_prior

            placed_prior(as_model(self.model), prior)
        super().__init__(_memory_for(self.model, sketch, truncated, resolution, prior is not None))
        self._absorbing_checks = not self._decay
        self._states: dict[int, State] = {}
        # None until a batch has weights. Then whether any batch has had sampling weights, which makes them all so.
        self._sampling: bool | None = None
        # Labels for what has been fed in, for the caller to keep. They are merged and saved with the rest.
        self.sources: list[str] = []

    def _with_weights(self, memory: Memory, sampling: bool | None) -> WeightedMemory:
        if not sampling or isinstance(self.model, Nonparametric):
            return WeightedMemory(memory, None)
        sketch = _memory_for(self.model, True, self._options["truncated"], self._options["resolution"])
        return WeightedMemory(memory, sketch.with_columns(memory.columns))

    @property
    def _summaries(self) -> Memory | WeightedMemory:
        """What makes and merges the states."""
        return self._memory if self._sampling is None else self._with_weights(self._memory, self._sampling)

    def _added(self, state: State, rows: Rows) -> State:
        memory, given = self._summaries, rows.frequencies
        if self._decay:
            # A frequency of w stands for w rows in succession.
            missing = self._memory.missing(rows)
            ticks = np.where(missing, 0.0, np.sign(given) if self._sampling else given)
            later = np.cumsum(ticks[::-1])[::-1]
            weights = np.expm1(-self._decay * ticks) / math.expm1(-self._decay) * np.exp(-self._decay * (later - ticks))
            state = memory.scaled(state, math.exp(-self._decay * later[0]))
            weights = np.where(weights > FORGOTTEN, weights, 0.0) * (given if self._sampling else 1.0)
            rows = replace(rows, weights=np.where(missing, np.nan, weights))
        return memory.merge(
            state, memory.summarise(rows, given) if isinstance(memory, WeightedMemory) else memory.summarise(rows)
        )

    @np.errstate(all="ignore")
    def _absorb(self, rows: Rows, codes: Array | None) -> None:
        if codes is None:
            self._states = {_ONLY: self._added(self._states.get(_ONLY, nothing()), rows)}
            return
        grouping = Grouping(codes, len(rows))
        before = [self._states.get(code) or nothing() for code in grouping.keys]
        if self._decay:
            after = (self._added(state, rows.take(grouping.rows(index))) for index, state in enumerate(before))
        else:
            memory = self._summaries
            after = map(memory.merge, before, memory.summarise_groups(rows, grouping))  # type: ignore[assignment]
        self._states = self._states | dict(zip(grouping.keys, after, strict=True))

    def _take(self, data: Any, weights: Any, by: Any) -> None:
        if isinstance(data, Censored) and not isinstance(self.model, Family | None):
            raise DataError(f"censoring needs the cdf of one column, which {type(self.model).__name__} lacks")
        data = used_as(data, "categories") if isinstance(self.model, Categorical) else data
        of_piece = partial(_of_piece, self.model, self._options, self._memory.columns)
        if (pieces := feed(data, weights, by, self._take_batch, of_piece, Online._merge)) is not None:
            self._merge(pieces)

    def _take_batch(self, data: Any, weights: Any, by: Any) -> None:
        before = self._sampling
        self._sampling = before if weights is None else bool(before) or is_sampled(weights)
        try:
            super()._take(data, weights, by)
        except BaseException:
            self._sampling = before
            raise

    def merge(self, other: "Online") -> Self:
        """Add the rows of another stream, which is left as it was. With a half-life, both are taken to end now."""
        if not isinstance(other, Online):
            raise TypeError(f"a stream merges with another, not with {type(other).__name__}; rows go to update")
        if self.model != other.model:
            raise ValueError(f"streams merge only if their models are the same, not {self.model!r} and {other.model!r}")
        if self._decay != other._decay or self._options["prior"] != other._options["prior"]:
            raise ValueError("streams merge only if they have the same half_life and prior")
        return self._merge(other, is_later=False)

    @np.errstate(all="ignore")
    def _merge(self, other: "Online", is_later: bool = True) -> Self:
        if {self._keyed, other._keyed} >= {True, False}:
            raise ValueError("a stream with keys cannot merge with one that has none")
        # A stream that has had no rows has yet to learn its columns.
        ours, theirs = (
            a._memory.with_columns(b._memory.columns) if a._keyed is None and b._keyed is not None else a._memory
            for a, b in ((self, other), (other, self))
        )
        memory = ours.agreed_with(theirs)
        sampling = self._sampling or (self._sampling if other._sampling is None else other._sampling)
        summaries = memory if sampling is None else self._with_weights(memory, sampling)
        if self._decay:
            self._flush()
            other._flush()
        codes, states = dict(self._codes), dict(self._states)
        moved = [codes.setdefault(key, len(codes)) for key in other._codes] or [_ONLY]
        for code, state in other._states.items():
            own = states.get(moved[code]) or nothing()
            if self._decay and is_later:
                # The later rows' discounted weight tells how many they were.
                ticks = sum_of(state, "weighted_rows") if other._sampling else state["n"]
                own = summaries.scaled(own, max(1 + ticks * math.expm1(-self._decay), 0.0))
            states[moved[code]] = summaries.merge(own, state)
        self._key_names = self._key_names if self._codes else other._key_names
        self._memory, self._codes, self._states, self._sampling = memory, codes, states, sampling
        self._without_key += other._without_key
        self.sources = self.sources + other.sources
        self._set_keyed(other._keyed if self._keyed is None else self._keyed)
        # Rows that are waiting go on waiting, since each summary of many keys is slow.
        other._close_values()
        for rows, own_codes in list(other._batches):
            self._hold(rows, None if own_codes is None else np.take(moved, own_codes))
        return self

    @property
    def n(self) -> float:
        """The rows so far, after any discounting: the sum of frequencies, or an effective number."""
        return sum(state["n"] for state in self._settled().values())

    def _settled(self) -> dict[int, State]:
        """The states, to answer from."""
        self._flush()
        if self._sampling is None or (self._decay and not self._sampling):
            return self._states
        weighted = self._with_weights(self._memory, self._sampling)
        return {code: weighted.settled(state, self._sampling) for code, state in self._states.items()}

    @property
    def n_missing(self) -> int:
        self._flush()
        return self._without_key + sum(state["missing"] for state in self._states.values())

    @property
    def options(self) -> dict[str, Any]:
        """Those that it was made with."""
        return dict(self._options)

    @property
    def group_keys(self) -> list[Any]:
        """The keys so far, in their order of arrival."""
        return list(self._codes)

    @property
    def has_censored_rows(self) -> bool:
        self._flush()
        return any(state.keys() & {"above", "below", "between"} for state in self._states.values())

    @property
    def has_weighted_rows(self) -> bool:
        """As far as its summary shows, which that of one column does unless it has a half-life."""
        self._flush()
        return not self._decay and any(state.get("rows", state["n"]) != state["n"] for state in self._states.values())

    @property
    def holds_rows(self) -> bool:
        """Whether its summary has the values of rows, beyond the least and the greatest."""
        self._flush()
        squared = self._with_weights(self._memory, self._sampling).squared
        memories = [self._memory] if squared is None else [self._memory, squared]
        return any(memory.holds_rows(state) for memory in memories for state in self._states.values() if state["n"])

    def _answer(
        self, ask: Callable[[State], Any], table: Callable[[Any], Any], stacked: _FitsKeys | None = None
    ) -> Any:
        """`ask` of the one state, or of each key's. `stacked` fits many keys at once."""
        settled = self._settled()
        if not self._keyed:
            return ask(settled.get(_ONLY, nothing())).of_column(self.column)
        from estimand.tasks.groups.parts import completed

        keys, names = list(self._codes), self._key_names
        with suppress(TypeError):
            keys = sorted(keys)
        states = [settled[self._codes[key]] for key in keys]
        columns = table([state["n"] for state in states])
        if "n_missing" in columns:
            columns["n_missing"][:] = [state["missing"] for state in states]
        for solved in stacked(states) if stacked and not self._sampling else ():
            columns.put_solutions(solved)
        if len(names) > 1 and not all(type(key) is tuple and len(key) == len(names) for key in keys):
            names = ["group"]
        labels = dict(zip(names, zip(*keys, strict=True) if names[1:] else [keys], strict=True))
        return completed(columns, partial(_of_group, ask, states), keys, labels, self._without_key).of_column(
            self.column
        )

    @overload
    def fit(self, *, pool: bool | str | Iterable[str], **options: Any) -> "Groups[Fit[Fitted_co]]": ...
    @overload
    def fit(self, **options: Any) -> Fit[Fitted_co]: ...
    def fit(self, *, pool: bool | str | Iterable[str] = False, **options: Any) -> Any:
        """The fit of the rows so far, or of each key's.

        Args:
            pool: As for `es.fit`, in a stream that has keys and a sketch. A type checker cannot see whether
                the rows had keys, and takes any `pool`, even False, to say that they did.
            options: Those of `es.fit` that say how to fit, such as `method` and `starts`.
        """
        from estimand.tasks.groups.fit import check_options
        from estimand.tasks.groups.tables import FitTable

        if late := options.keys() & {"weights", "by", "truncated", "resolution"}:
            raise TypeError(f"{min(late)} describes the rows, so it goes to update or to es.Online")
        check_options(self._require_model(), options, pool)
        if pool is not False:
            return self._pooled(pool, options)
        stacked = self._memory.fit_together if options.get("method", "mle") == "mle" else None
        return self._answer(partial(self._memory.answer, **options), partial(FitTable, self._memory.model), stacked)

    def _pooled(self, pool: Any, options: dict[str, Any]) -> Any:
        """Each key's fit under the priors that all the keys teach."""
        from estimand.tasks.groups.pooling import pooled
        from estimand.tasks.groups.tables import FitTable

        self._flush()
        memory: Any = self._memory
        if not (self._keyed and memory.sketched and self.n):
            raise ValueError("pooling needs a stream that has keys, and was made with sketch=True")
        pooling = pooled(memory.model, memory.stacks([s for s in self._settled().values() if s["n"]]), pool)
        truncated, resolution = self._options["truncated"], self._options["resolution"]
        memories = [_memory_for(model, True, truncated, resolution) for model in (pooling.learnt, pooling.wider)]
        found = self._answer(
            partial(_pooled_answer, memories, options),
            partial(FitTable, pooling.wider),
            lambda states: pooling.joined(*(own.fit_together(states) for own in memories)),
        )
        found.model, found.notes = pooling.learnt, pooling.notes
        return found

    def posterior(self, prior: Any = None) -> Any:
        """The posterior given the rows so far, or each key's. `prior` takes the place of the stream's own."""
        from estimand.tasks.groups.tables import PosteriorTable

        if isinstance(prior, str | Mapping) and prior not in ("flat", "jeffreys"):
            raise ValueError('a stream takes prior="flat", "jeffreys" or a distribution, and other priors in its model')
        ask = partial(_posterior, self._memory, self._options["prior"] if prior is None else prior)
        return self._answer(ask, partial(PosteriorTable, self._require_model()))

    def select(
        self,
        candidates: Iterable[Any] | None = None,
        criterion: str = "bic",
        *,
        period: float | None = None,
        folds: int | None = None,
        seed: Seed = 0,
    ) -> Any:
        """Rank families on the sketch, as `es.select` would on the rows, and with the same arguments."""
        from estimand.tasks.groups.tables import RankingTable

        if not self._memory.sketched:
            raise ValueError("ranking needs the sketch; make the stream with sketch=True, or with no model")
        self._flush()
        if criterion == "cv" and any(self._memory.is_approximate(s) for s in self._states.values() if s["n"]):
            raise ValueError('a long stream has no rows to hold out; rank by "bic", "aic" or "aicc"')
        candidates = list(candidates) if isinstance(candidates, Iterable) else candidates
        options = {"candidates": candidates, "criterion": criterion, "period": period, "folds": folds, "seed": seed}
        return self._answer(partial(self._memory.select, **options), partial(RankingTable, criterion))

    def answer(self) -> Any:
        """What the stream says now: its ranking if it has no model, its posterior if it has priors, or else its fit."""
        if self.model is None:
            return self.select()
        has_priors = self._options["prior"] is not None or len(self.model.priors) == len(self.model.holes) > 0
        return self.posterior() if has_priors else self.fit()

    def _require_model(self) -> Distribution:
        if self.model is None:
            raise ValueError("this stream has no model; use select(), or make it with one")
        return self.model

    def state(self) -> dict[str, Any]:
        """All that the stream knows: its model and options, and numbers and arrays. `from_state` resumes from it."""
        self._flush()
        return {
            "model": self.model,
            "options": dict(self._options),
            "columns": self._memory.columns,
            "keys": list(self._codes) if self._keyed else None,
            "key_names": list(self._key_names),
            "sources": list(self.sources),
            "without_key": self._without_key,
            "sampling": self._sampling,
            "states": [deepcopy(self._states[code]) for code in range(len(self._states))],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Online":
        stream = cls(state["model"], **state["options"])
        stream._memory = stream._memory.with_columns(state["columns"])
        stream._codes = {key: code for code, key in enumerate(state["keys"] or ())}
        stream._key_names, stream._without_key = list(state["key_names"]), state["without_key"]
        stream.sources, stream._sampling = list(state["sources"]), state.get("sampling")
        stream._states = dict(enumerate(deepcopy(state["states"])))
        stream._set_keyed(True if state["keys"] is not None else False if state["states"] else None)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        return Online.from_state, (self.state(),)

    def _parts(self) -> list[Part]:
        groups = f" in {count(len(self._codes))} groups" if self._keyed else ""
        title = f"A stream of {count(self.n)} observations{groups}"
        if self.model is None or self._keyed or not self.n:
            return [Heading(title + (f", for {self.model!r}" if self.model else ""))]
        try:
            return [Heading(f"{title}: {self.fit().dist:.6g}")]
        except (DataError, EstimationError) as error:
            return [Heading(title), f"{error}."]


def _pooled_answer(memories: list[Memory], options: dict[str, Any], state: State) -> Any:
    return pooled_fit(*(memory.answer(state, **options) for memory in memories))


def _rate(half_life: Any) -> float:
    if not (is_number(half_life) and 0 < half_life < math.inf):
        raise ValueError(f"half_life is a positive number of rows, not {half_life!r}")
    return math.log(2) / half_life


def _of_piece(model: Any, options: dict[str, Any], columns: Any, data: Any, weights: Any, by: Any) -> Online:
    stream = Online(model, **options)
    stream._memory = stream._memory.with_columns(columns)
    return stream.update(data, weights, by)


def _of_group(ask: Callable[[State], Any], states: list[State], index: int) -> Any:
    return ask(states[index])


def _posterior(memory: Memory, prior: Any, state: State) -> Any:
    from estimand.bayes.posterior import posterior_given

    found = memory.posterior(state, prior) if state["n"] else posterior_given(memory.model, [], prior=prior)
    # A conjugate posterior leaves out the rows with gaps, which a fit would use.
    gapped = state["n"] - found.n if found.n_missing else 0.0
    found.n, found.n_missing = state["n"] - gapped, state["missing"] + round(gapped)
    found.weighting = Weighting.effective(found.n) if is_sampled(state.get("weighting")) else None
    return found
