"""Any margins, joined by a Gaussian or Student's t copula, and what is left of one when some columns are known."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from estimand.data.fold import spans
from estimand.data.gaps import sorted_patterns
from estimand.data.levels import in_order
from estimand.data.tables import as_names
from estimand.families.base import Distribution, Spelling, setting
from estimand.families.categorical import Categorical
from estimand.families.constraints import Constraint, positive
from estimand.families.family import Family
from estimand.families.multivariate.base import positive_definite, positive_number, reordered
from estimand.families.multivariate.columns import ByColumn, Clips, Margins
from estimand.families.multivariate.margins import has_masses, text_levels
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.scores import NormalScores, normal_scores, scores_of, scores_of_columns, values_at
from estimand.families.multivariate.student import MultivariateT
from estimand.numerics.boxes import Nodes, given_first, log_box, log_radial, to_normal, to_student, within
from estimand.numerics.floats import quiet
from estimand.numerics.linalg import Factor
from estimand.numerics.quadrature import log_sum
from estimand.numerics.tails import from_smaller_tail
from estimand.numerics.types import Array, Value


class _Correlations(Constraint):
    def is_distinct(self, index: tuple[int, ...]) -> bool:
        return index[0] < index[1]


CORRELATIONS = _Correlations(-1.0, 1.0, closed=True)
KINDS = ("gaussian", "t")
# The rows whose nodes are in memory at once, and the nodes that stand for given values in one dimension or several.
_ROWS_AT_ONCE, _GIVEN_LINE, _GIVEN_LATTICE = 256, 96, 2039
_ROUNDING = 1e-8


def elliptical(correlation: Array, df: float) -> Any:
    centre, factor = np.zeros(len(correlation)), Factor.of(correlation)
    if df == np.inf:
        return MultivariateNormal.from_cholesky(centre, factor)
    return MultivariateT.from_cholesky(df, centre, factor)


class Copula(ByColumn):
    """Rows whose columns each have their own model, and depend on each other as those of a Normal or a t do.

    Args:
        margins: A model for each column, by name: `{"cost": es.Gamma(), "days": es.Weibull()}`. `select` chooses for
            the columns that are None or are not named.
        correlation: Of the Normal or t behind the columns, in their order. For two columns, it may be one number.
        df: The degrees of freedom of a t. The fewer there are, the more often columns are extreme together.
        kind: "gaussian" or "t". By default the data chooses, unless `correlation` or `df` is given.
        rounded: The columns of whole numbers whose model is a continuous family, rounded.
        clipped: The floor and cap of each column whose values pile up on one: `{"pay": (None, 9000)}`.
    """

    correlation = setting()
    df = setting()
    kind = setting()

    def __init__(
        self,
        margins: Margins = None,
        correlation: Any = None,
        df: float | None = None,
        *,
        kind: Literal["gaussian", "t"] | None = None,
        rounded: Iterable[Hashable] = (),
        clipped: Clips = None,
    ) -> None:
        if kind not in (None, *KINDS):
            raise ValueError(f'a Copula\'s kind is "gaussian" or "t", not {kind!r}')
        if isinstance(correlation, Distribution) or isinstance(df, Distribution):
            raise TypeError("a Copula's correlation and df take no priors; its margins do")
        if df is not None:
            if kind == "gaussian":
                raise ValueError("a Gaussian copula has no df")
            df, kind = positive_number.coerce(df, "Copula's df"), "t"
        if correlation is not None:
            correlation, kind = _checked(correlation, margins), kind or "gaussian"
        super().__init__(margins, rounded, clipped, correlation=correlation, df=df, kind=kind)

    def _check(self) -> None:
        if self.correlation is not None and len(self.correlation) != self.dim:
            raise ValueError(f"correlation is of {len(self.correlation)} columns, so name as many margins")
        for name, margin in self.margins.items():
            if getattr(margin, "circular", False):
                raise ValueError(f"column {name!r} is on a circle, which has no order for a copula to use")

    def _own_parameters(self, values: dict[str, Any]) -> dict[str, tuple[Constraint, bool]]:
        ranges = {"correlation": CORRELATIONS} | ({} if values["kind"] == "gaussian" else {"df": positive})
        return {name: (allowed, values[name] is None) for name, allowed in ranges.items()}

    def _own_arguments(self, digits: str) -> list[str]:
        own = [f"kind={self.kind!r}"] * (self.kind == "t" or self.correlation is None) * bool(self.kind and not self.df)
        if self.correlation is not None:
            rows = (f"[{', '.join(format(r, digits) for r in row)}]" for row in self.correlation.tolist())
            own.insert(0, f"correlation=[{', '.join(rows)}]")
        return [*own, f"df={float(self.df):{digits}}"] if self.df else own

    @property
    def latent_df(self) -> float:
        """Infinite for a Gaussian copula."""
        return float(self.df or np.inf)

    @cached_property
    def _latent(self) -> Any:
        return elliptical(self.correlation, self.latent_df)

    def _root(self, order: Any) -> Array:
        return np.linalg.cholesky(self.correlation[np.ix_(order, order)])

    def _latent_logs(self, latent: NormalScores) -> Array:
        """Of rows that have some ranges, each with the rows that have the same ranges and gaps."""
        is_range, is_exact, logs = latent.is_range, latent.low == latent.high, np.empty(latent.low.shape[1])
        order, is_first = sorted_patterns(np.r_[is_range, is_exact].T)
        for rows in np.split(order, np.flatnonzero(is_first)[1:]):
            exact, ranges = np.flatnonzero(is_exact[:, rows[0]]), np.flatnonzero(is_range[:, rows[0]])
            root = self._root(np.r_[exact, ranges])
            for span in spans(len(rows), _ROWS_AT_ONCE if ranges[1:].size else len(rows)):
                low, high = latent.take((slice(None), rows[span]))
                logs[rows[span]] = log_box(root, self.latent_df, low[exact], low[ranges], high[ranges])
        return logs

    def _joined(self, columns: Array, scores: NormalScores) -> Array:
        df, logs, is_range = self.latent_df, self._margin_logs(columns), scores.is_range
        low = to_student(scores.low, df)
        # The probability of a range is in the joint one already, and a density is less that of its score.
        own = np.where(is_range, 0.0, logs - np.nan_to_num(log_radial(low * low, df), neginf=0.0))
        total, has_range = np.where(np.isnan(own).all(axis=0), np.nan, np.nansum(own, axis=0)), is_range.any(axis=0)
        total[~has_range] += np.nan_to_num(self._latent.unchecked_logpdf(low[:, ~has_range]), neginf=-np.inf)
        if has_range.any():
            # Rows of discrete values often repeat.
            ends = np.where(np.isnan(scores), np.inf, scores)[..., has_range].reshape(2 * self.dim, -1)
            ends, index = np.unique(ends, axis=1, return_inverse=True)
            ends = to_student(np.where(np.tile(ends[: self.dim] == np.inf, (2, 1)), np.nan, ends), df)
            total[has_range] += self._latent_logs(NormalScores(*np.split(ends, 2)))[index]
        return np.where((logs == -np.inf).any(axis=0), -np.inf, total)

    def _logpdf(self, columns: Array) -> Array:
        return self._joined(columns, scores_of_columns(self.numeric_margins, columns))

    @quiet
    def rough_logpdf(self, rows: Array) -> Array:
        middle = scores_of_columns(self.numeric_margins, rows.T).middle
        return self._joined(rows.T, NormalScores(middle, middle))

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        scores = to_normal(self._latent.draws(count, rng).T, self.latent_df)
        return np.array(list(map(values_at, self.numeric_margins, scores)), float).T

    def _as_column(self, margin: Any, numbers: Array) -> Any:
        """An ordered categorical, where the values alone would not tell a copula their order."""
        import pandas as pd

        column, levels = super()._as_column(margin, numbers), margin.levels if isinstance(margin, Categorical) else ()
        if len(text_levels(margin) or ()) > 2 or levels != tuple(in_order(levels)):
            return pd.Categorical(column, levels, ordered=True)
        return column

    def _of(self, kept: list[int], **own: Any) -> Any:
        return super()._of(kept, correlation=self.correlation[np.ix_(kept, kept)])

    def condition(self, given: Mapping[Any, Any]) -> Any:
        """The distribution of the other columns, given `{column: value}`."""
        known, values, _ = self._known(given)
        return ConditionalCopula(self, dict(zip(known, values.tolist(), strict=True))) if known else self

    def completed(self, row: Array, rng: np.random.Generator) -> Array:
        seen = {int(place): row[place] for place in np.flatnonzero(~np.isnan(row))}
        found = row.copy()
        found[np.isnan(row)] = ConditionalCopula(self, seen)._sample(rng, 1)[0]
        return found


def _checked(correlation: Any, margins: Margins) -> Array:
    if np.ndim(correlation) == 0:
        correlation = [[1, correlation], [correlation, 1]]
    names = as_names(margins) if isinstance(margins, Mapping) else None
    matrix = positive_definite.coerce(reordered(correlation, names, "Copula's correlation"), "Copula's correlation")
    if np.abs(matrix.diagonal() - 1).max() > _ROUNDING:
        raise ValueError("Copula's correlation must have ones on its diagonal")
    return matrix


class ConditionalCopula(ByColumn):
    """What `Copula.condition` gives. `known` has the number that stands for each given value, by its column's place."""

    joint: Copula
    known: dict[int, float]
    # The joint distribution of the other columns, before anything was known.
    _rest: Any

    def __init__(self, joint: Copula, known: dict[int, float]) -> None:
        rest = joint._of([place for place in range(joint.dim) if place not in known])
        vars(self).update(joint=joint, known=known, given={"joint": joint, "known": known}, spelling=Spelling({}))
        vars(self).update({name: getattr(rest, name) for name in ("margins", "rounded", "clipped", "names", "dim")})
        vars(self)["_rest"] = rest
        for place, value in known.items():
            if not joint.numeric_margins[place].logpdf(value) > -np.inf:
                raise ValueError(f"the value given for column {list(joint.margins)[place]!r} is impossible")

    def require_complete(self) -> None:
        pass

    @property
    def arguments(self) -> dict[str, Any]:
        return self.given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConditionalCopula) and self.given == other.given

    __hash__ = ByColumn.__hash__

    def __format__(self, digits: str) -> str:
        names, labels = list(self.joint.margins), self.joint.labels
        given = {names[j]: labels[names[j]][int(x)] if names[j] in labels else x for j, x in self.known.items()}
        return f"{self.joint:{digits}}.condition({given})"

    @cached_property
    def _places(self) -> list[int]:
        return [place for place in range(self.joint.dim) if place not in self.known]

    def _rows_with(self, columns: Array) -> Array:
        whole = np.empty((self.joint.dim, columns.shape[1]))
        whole[self._places], whole[list(self.known)] = columns, np.array(list(self.known.values()))[:, None]
        return whole

    @cached_property
    @quiet
    def _log_given(self) -> float:
        return self.joint._logpdf(self._rows_with(np.full((self.dim, 1), np.nan)))[0]

    @cached_property
    @quiet
    def _nodes(self) -> tuple[Nodes, Array]:
        """A mixture that stands for the scores of the other columns, and the Cholesky factor that its parts share."""
        joint, known = self.joint, np.array(list(self.known))
        values = np.array(list(self.known.values()))[:, None]
        scores = scores_of_columns([joint.numeric_margins[place] for place in known], values)
        exact, ranges = (scores.low == scores.high)[:, 0], scores.is_range[:, 0]
        root, (low, high) = (
            joint._root(np.r_[known[exact], known[ranges], self._places]),
            to_student(np.array(scores), joint.latent_df),
        )
        count = _GIVEN_LINE if ranges.sum() == 1 else _GIVEN_LATTICE
        logs, centres, stretch, df = given_first(root, joint.latent_df, low[exact], low[ranges], high[ranges], count)
        nodes = Nodes(logs[0] - log_sum(logs[0]), centres[:, 0], (stretch * np.ones(logs.shape))[0], df)
        return nodes, root[-self.dim :, -self.dim :]

    def _logpdf(self, columns: Array) -> Array:
        logs = self.joint._logpdf(self._rows_with(columns)) - self._log_given
        return np.where(np.isnan(columns).all(axis=0), np.nan, logs)

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        nodes, root = self._nodes
        chosen = rng.choice(len(nodes.log_weights), count, p=np.exp(nodes.log_weights))
        noise = root @ elliptical(np.eye(self.dim), nodes.df).draws(count, rng).T
        scores = to_normal(nodes.centres[:, chosen] + nodes.stretch[chosen] * noise, self.joint.latent_df)
        return np.array(list(map(values_at, self._rest.numeric_margins, scores)), float).T

    def as_shown(self, draws: Array) -> Any:
        return self._rest.as_shown(draws)

    @cached_property
    @quiet
    def numeric_margins(self) -> list[Any]:
        (nodes, root), found = self._nodes, []
        for margin, centres, row in zip(self._rest.numeric_margins, nodes.centres, root, strict=True):
            own = nodes._replace(centres=centres, stretch=nodes.stretch * np.linalg.norm(row))
            given: Any = ConditionalMargin.of(margin, own, self.joint.latent_df)
            if isinstance(margin, Categorical):
                probs = np.exp(given.log_within(scores_of(margin, np.array(margin.levels, float))))
                given = Categorical(np.nan_to_num(probs), margin.levels)
            found.append(given)
        return found

    def _one(self, index: int) -> Any:
        found, margin = self.numeric_margins[index], list(self.margins.values())[index]
        return found.replace(levels=margin.levels) if isinstance(margin, Categorical) else found

    def _of(self, kept: list[int], **own: Any) -> Any:
        joint = self.joint._of([*(self._places[index] for index in kept), *self.known])
        return ConditionalCopula(joint, dict(enumerate(self.known.values(), len(kept))))

    def condition(self, given: Mapping[Any, Any]) -> Any:
        """The distribution of the other columns, given these too."""
        known, values, _ = self._rest._known(given)
        return ConditionalCopula(
            self.joint, self.known | {self._places[j]: x for j, x in zip(known, values, strict=True)}
        )


class ConditionalMargin(Family):
    """One column of a copula, given some others. Its score on the scale of `df` follows a mixture of t's."""

    base = setting()
    nodes = setting()
    df = setting()
    batch_shape = ()

    @classmethod
    def of(cls, base: Any, nodes: Nodes, df: float) -> "ConditionalMargin":
        return cls.unchecked({"base": base, "nodes": tuple(nodes), "df": df})

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        vars(self)["nodes"] = Nodes(*self.nodes)
        vars(self).update({name: getattr(self.base, name, None) for name in ("support", "has_mass_at_zero")})

    def _standard(self, scores: Array) -> Array:
        """With the nodes along a new last axis."""
        return (to_student(scores, self.df)[..., None] - self.nodes.centres) / self.nodes.stretch

    def _mixed(self, logs: Array) -> Array:
        return np.logaddexp.reduce(logs + self.nodes.log_weights, axis=-1)

    def log_within(self, scores: NormalScores) -> Array:
        return self._mixed(within(*(to_normal(self._standard(end), self.nodes.df) for end in scores))[0])

    def _bounds(self) -> tuple[Value, Value]:
        return self.base.support_ends()

    def _is_under(self, x: Value, low: Value) -> Value:
        return x < low if has_masses(self.base) else x <= low

    def just_below(self, x: Value) -> Value:
        return self.base.just_below(x)

    def mass_places(self) -> tuple[float, ...]:
        return self.base.mass_places()

    def _logpdf(self, x: Value) -> Value:
        scores = scores_of(self.base, np.ravel(x))
        logs = self._mixed(
            log_radial(np.square(self._standard(scores.low)), self.nodes.df) - np.log(self.nodes.stretch)
        )
        logs += self.base.logpdf(np.ravel(x)) - log_radial(np.square(to_student(scores.low, self.df)), self.df)
        if scores.is_range.any():
            logs = np.where(scores.is_range, self.log_within(scores), logs)
        return np.where(np.isnan(logs) & ~np.isnan(np.ravel(x)), -np.inf, logs).reshape(np.shape(x))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        scores, ends = normal_scores(self.base, np.ravel(x)), np.full(np.size(x), np.inf)
        below, above = (
            self.log_within(own).reshape(np.shape(x))
            for own in (NormalScores(-ends, scores), NormalScores(scores, ends))
        )
        below, above = (
            np.nan_to_num(below, nan=-np.inf, neginf=-np.inf),
            np.nan_to_num(above, nan=-np.inf, neginf=-np.inf),
        )
        return from_smaller_tail(below, above)

    def rough_quantile(self, log_odds: Array) -> Array:
        nodes, weights = self.nodes, np.exp(self.nodes.log_weights)
        guess = weights @ nodes.centres + weights @ nodes.stretch * np.asarray(log_odds) / 2
        return values_at(self.base, to_normal(guess, self.df))

    def __format__(self, digits: str) -> str:
        return f"{self.base:{digits}}, given other columns"
