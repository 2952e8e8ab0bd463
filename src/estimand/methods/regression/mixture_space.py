"""EM for a mixture of regressions, in the form that the search for any mixture takes.

It only finds starts, so it leaves out priors, and truncates each component alone. Newton's method then finishes them
on the model's own likelihood.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.design import Design
from estimand.engine.em import EMStep, newton_step
from estimand.methods.mixture.cloud import Cloud
from estimand.methods.mixture.space import shares
from estimand.methods.regression.general import General, pairs, softmax
from estimand.methods.regression.model import Form, RegressionModel, form_for
from estimand.methods.regression.recorded import row_logs
from estimand.methods.regression.response import Response
from estimand.model import holes
from estimand.model.chart import REACH
from estimand.model.links import IDENTITY, natural_link
from estimand.numerics.linalg import solved
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Value

# A component needs so many more rows than coefficients. A line through few more fits them by chance, so with less
# than twice that it may not be much narrower than the others: the second number is in log density.
_SPARE_ROWS, _NARROW = 2, np.log(10)
# A row that a component cannot give costs it this much, which EM can recover from.
_IMPOSSIBLE = 1e5
# A component whose rows are this much likelier than the average, in logarithms, has shrunk onto them.
_COLLAPSED = 12.0
_REDUNDANT = 1e-9
# The share of each row that a start gives to every component, and its Newton steps.
_BLUR, _START_STEPS = 1e-3, 3
# The most covariates that a start tells components apart by.
_MOST_SEEN = 6


def fewest_rows(coefficients: int) -> int:
    return coefficients + _SPARE_ROWS


def _is_concave(form: Form) -> bool:
    is_natural = all(link is natural_link(form.spelling.constraints[name]) for name, link in form.links.items())
    return is_natural and (form.is_squares or (form.glm is not None and not form.known))


def _newton(taylor: Taylor) -> Array:
    return solved(-taylor[2], taylor[1][..., None])[..., 0]


class Orthonormal:
    """A design's columns as uncorrelated ones of unit size. `back` turns their coefficients into the design's."""

    def __init__(self, columns: Array) -> None:
        sizes = np.linalg.norm(columns, axis=0) + np.finfo(float).tiny
        left, values, right = np.linalg.svd(columns / sizes, full_matrices=False)
        kept, root_n = values > _REDUNDANT * values.max(initial=0.0), np.sqrt(len(columns))
        self.columns, self.back = left[:, kept] * root_n, right[kept].T / values[kept] * root_n / sizes[:, None]
        self.size, self._products = int(kept.sum()), dict[int, Array]()
        self.is_constant = columns.shape[1] == 1 and not np.ptp(columns)

    def times(self, coefficients: Array) -> Array:
        return coefficients @ (self.columns[:1] if self.is_constant else self.columns).T

    def project(self, values: Value) -> Array:
        return np.mean(self.columns.T * values, axis=1)

    def cross(self, weights: Array, other: "Orthonormal") -> Array:
        """For each row of weights, the sums of products of these columns with another's."""
        if (products := self._products.get(id(other))) is None:
            products = (self.columns[:, :, None] * other.columns[:, None]).reshape(len(self.columns), -1)
            self._products[id(other)] = products
        return (weights @ products).reshape(len(weights), self.size, other.size)


class HoleLine(NamedTuple):
    """The linear predictor of one hole: its columns, and the places of its coefficients in a point."""

    basis: Orthonormal
    places: slice
    # Its design among the model's, or None for a constant.
    design: int | None


class _Alike(NamedTuple):
    """Components that are one model, and so are evaluated together. `lines` has a row for each."""

    components: list[int]
    form: Form
    slopes: Any
    lines: list[list[HoleLine]]
    has_main: bool


class RegressionMixtureSpace:
    """A point has the coefficients of each hole's line, and then those of the log odds against the last component."""

    def __init__(self, model: RegressionModel, designs: Sequence[Design], rows: Response, guess: Any) -> None:
        """`guess(part, form, has_main)` gives a component's predictors by name, as if it had all the rows."""
        mixture: Any = model.spelled
        self.model, self.k, self._rows = model, mixture.k, rows
        self._weights = np.ones(len(rows.y)) if rows.frequency is None else rows.frequency
        self._bases = [Orthonormal(design.to_array()) for design in designs]
        self._constant, self._size = Orthonormal(np.ones((len(rows.y), 1))), 0
        self.lines: dict[str, HoleLine] = {}
        self.links: dict[str, Any] = {}
        self._alike: dict[Any, _Alike] = {}
        self._held_logs, origins = np.zeros((self.k, len(rows.y))), dict[str, Value]()
        for j, (slot, part) in enumerate(zip(model.form.family.slots, mixture.components, strict=True)):
            names = {
                name: slot.flat(name) for name in sorted(part.holes, key=lambda n: slot.flat(n) not in model.form.mains)
            }
            if not names:
                self._held_logs[j] = np.fmax(row_logs(part.replace(**self._trials(part)), rows), -_IMPOSSIBLE)
                continue
            group = self._group(part, names)
            group.components.append(j)
            group.lines.append([self._line(flat) for flat in names.values()])
            self.links |= {flat: group.form.links[name] for name, flat in names.items()}
            origins |= {names[name]: eta for name, eta in guess(part, group.form, group.has_main).items()}
        self._parts = slice(self._size)
        self._held_weights = mixture.weights if isinstance(mixture.weights, np.ndarray) else None
        self.odds = [self._line(f"stick[{j}]") for j in range(self.k - 1) if self._held_weights is None]
        self._origin, self._reach = np.zeros(self._size), np.full(self._size, REACH)
        for name, eta in origins.items():
            self._origin[self.lines[name].places] = self.lines[name].basis.project(eta)
            self._reach[self.lines[name].places] = np.inf if self.links[name] is IDENTITY else REACH
        # An exponential family's likelihood is concave along each line, so its steps need no search.
        self._is_concave = rows.is_exact and all(_is_concave(own.form) for own in self._alike.values())
        on_logs = [name for name, link in self.links.items() if link is not IDENTITY and self._is_concave]
        self._unchecked = [self.lines[name].places for name in on_logs] + [o.places for o in self.odds if o.design]
        self._at_origin = self._evaluated(self._origin[None])
        self._usual = np.median(self._component_logs(self._at_origin, 1)[0].max(axis=0))

    def _trials(self, part: Any) -> dict[str, Any]:
        return dict.fromkeys(holes.trial_names(type(part)), self._rows.trials)

    def _group(self, part: Any, names: dict[str, str]) -> _Alike:
        """Every hole is a line, which for a constant has only an intercept."""
        form = self.model.form
        links = tuple((name, form.links[flat].name) for name, flat in names.items() if flat in form.links)
        if (part, links) not in self._alike:
            held = {name: v for name, v in part.held.items() if v is not None and name not in self._trials(part)}
            has_main = next(iter(names.values())) in form.mains
            own = form_for(part.__class__, part.spelling, tuple(names), tuple(held), (), (), links)
            slopes = General(RegressionModel(part, own, held, None, {}, {}), has_main).bind(self._rows)
            self._alike[part, links] = _Alike([], own, slopes, [], has_main)
        return self._alike[part, links]

    def _line(self, name: str) -> HoleLine:
        """A tied hole has one for all the components."""
        if name not in self.lines:
            form = self.model.form
            design = 0 if name in form.mains else 1 + form.varying.index(name) if name in form.varying else None
            basis = self._constant if design is None else self._bases[design]
            self.lines[name] = HoleLine(basis, slice(self._size, self._size + basis.size), design)
            self._size += basis.size
        return self.lines[name]

    def _evaluated(self, points: Array) -> list[list[Array]]:
        """For each group: its losses, scores and information. The axes are its components, the points and the rows."""
        found = []
        for group in self._alike.values():
            etas = [
                np.array([own.basis.times(points[:, own.places]) for own in lines])
                for lines in zip(*group.lines, strict=True)
            ]
            if group.has_main and self._rows.offset is not None:
                etas[0] = etas[0] + self._rows.offset
            etas[0] = np.broadcast_to(etas[0], shape := (len(group.components), len(points), len(self._weights)))
            loss, *rest = (np.broadcast_to(own, shape) for own in group.slopes(etas))
            if group.form.kinks:  # where the curvature is no guide, and the scores' products stand in for it
                rest[len(etas) :] = [rest[a] * rest[b] for a, b in pairs(len(etas))]
            if not np.isfinite(loss.sum()):
                is_possible = loss < _IMPOSSIBLE
                loss, rest = np.where(is_possible, loss, _IMPOSSIBLE), [np.where(is_possible, own, 0.0) for own in rest]
            found.append([loss, *rest])
        return found

    def _component_logs(self, evaluated: list[list[Array]], count: int) -> Array:
        logs = np.repeat(self._held_logs[None], count, axis=0)
        for group, (loss, *_) in zip(self._alike.values(), evaluated, strict=True):
            logs[:, group.components] = -loss.swapaxes(0, 1)
        return logs

    def log_weights(self, points: Array) -> Array:
        """The axes are the points, the components and the rows, of which there is one if they are all alike."""
        if not self.odds:
            return np.log(self._held_weights)[None, :, None]  # type: ignore[arg-type]
        etas = [line.basis.times(points[:, line.places]) for line in self.odds]
        return np.roll(softmax(etas, etas[0].shape[-1]), -1, axis=0).swapaxes(0, 1)

    def responsibilities(self, points: Array) -> Array:
        return shares(self._component_logs(self._evaluated(points), len(points)) + self.log_weights(points))[0]

    def _add(self, taylor: Taylor, lines: Sequence[HoleLine], scores: Iterable[Array], information: Any) -> None:
        """`information` has pairs of lines, by number, each with its weights."""
        _, gradient, hessian = taylor
        for line, score in zip(lines, scores, strict=True):
            gradient[:, line.places] += score @ line.basis.columns
        for (a, b), own in information:
            hessian[:, lines[a].places, lines[b].places] -= (block := lines[a].basis.cross(own, lines[b].basis))
            if a != b:
                hessian[:, lines[b].places, lines[a].places] -= block.mT

    def _blank(self, count: int) -> Taylor:
        return np.zeros(count), np.zeros((count, self._size)), np.zeros((count, self._size, self._size))

    def _of_components(self, evaluated: list[list[Array]], weights: Array) -> Taylor:
        """What the M-step maximises, in the components' coefficients."""
        value, gradient, hessian = taylor = self._blank(len(weights))
        for group, (losses, *results) in zip(self._alike.values(), evaluated, strict=True):
            for index, (j, lines) in enumerate(zip(group.components, group.lines, strict=True)):
                value -= np.vecdot(losses[index], own := weights[:, j])
                bends = zip(pairs(len(lines)), results[len(lines) :], strict=True)
                information = (((a, b), bend[index] * own) for (a, b), bend in bends if a == b or not self._is_concave)
                self._add(taylor, lines, [score[index] * own for score in results[: len(lines)]], information)
        return value, gradient[:, self._parts], hessian[:, self._parts, self._parts]

    def _of_odds(self, probs: Array, weights: Array) -> Taylor:
        value, gradient, hessian = taylor = self._blank(len(weights))
        expected, rest = self._weights * probs, slice(self._parts.stop, None)
        information = (((a, b), expected[:, a] * ((a == b) - probs[:, b])) for a, b in pairs(self.k - 1))
        self._add(taylor, self.odds, (weights - expected).swapaxes(0, 1)[:-1], information)
        return value, gradient[:, rest], hessian[:, rest, rest]

    def _maximised(self, points: Array, evaluated: list[list[Array]], log_weights: Array, weights: Array) -> Array:
        """A generalised M-step, from what the E-step has evaluated."""
        following, parts, known = points.copy(), self._parts, [self._of_components(evaluated, weights)]

        def objective(trials: Array, which: Array) -> Taylor:
            return known.pop() if known else self._of_components(self._evaluated(trials), weights[which])

        if self._is_concave:
            following[:, parts] += _newton(known[0])
        else:
            following[:, parts] = newton_step(objective, points[:, parts], self._reach[parts], self._weights.sum())
        if self.odds and self.odds[0].design is None:
            sizes = np.log(weights.sum(axis=-1))
            following[:, parts.stop :] = (sizes[:, :-1] - sizes[:, -1:]) / self._constant.columns[0]
        elif self.odds:
            following[:, parts.stop :] += _newton(self._of_odds(np.exp(log_weights), weights))
        for places in self._unchecked:
            # On the scale of logarithms Newton's step overshoots, and for a variance this is the step that it needs.
            length = 2 * np.linalg.norm(step := (following - points)[:, places], axis=1, keepdims=True) + 1e-300
            following[:, places] = points[:, places] + step * (np.log1p(length) / length)
        return following

    def start(self, responsibilities: Array) -> Array:
        weights = ((1 - _BLUR) * responsibilities + _BLUR / self.k) * self._weights
        points = np.tile(self._origin, (len(weights), 1))
        for step in range(_START_STEPS):
            evaluated = self._evaluated(points) if step else self._at_origin
            points = self._maximised(points, evaluated, self.log_weights(points), weights)
        return points

    def step(self, points: Array) -> EMStep:
        own = self._component_logs(evaluated := self._evaluated(points), len(points))
        weights, logs = shares(own + (log_weights := self.log_weights(points)))
        sizes = (weights := weights * self._weights).sum(axis=-1)
        has_collapsed = sizes < (fewest := fewest_rows(self._bases[0].size))
        if not self.model.form.family.support.whole:
            heights = np.vecdot(weights, own) / sizes
            is_narrow = heights > np.average(heights, axis=1, weights=sizes + 1e-300, keepdims=True) + _NARROW
            has_collapsed |= (heights > self._usual + _COLLAPSED) | (is_narrow & (sizes < 2 * fewest))
        is_sound = ~has_collapsed.any(axis=1) & np.isfinite(points.sum(axis=1))
        following = np.where(is_sound[:, None], self._maximised(points, evaluated, log_weights, weights), np.nan)
        return EMStep(following, np.where(is_sound, logs @ self._weights, np.nan))

    def cloud(self) -> Cloud:
        """Each row's residual from one line for all, and its pull on the slopes, which tells crossing lines apart."""

        def standard(columns: Array) -> Array:
            columns = columns - columns.mean(axis=-1, keepdims=True)
            return columns / (columns.std(axis=-1, keepdims=True) + np.finfo(float).tiny)

        def covariates(basis: Orthonormal) -> Array:
            return (
                Orthonormal((own := basis.columns) - own.mean(axis=0)).columns.T[:_MOST_SEEN]
                if basis.size > 1
                else np.empty((0, len(basis.columns)))
            )

        index = next(i for i, group in enumerate(self._alike.values()) if group.has_main)
        residuals = standard(np.arcsinh(standard(self._at_origin[index][1][0, 0])))
        x = covariates(self._bases[0])
        columns = np.vstack([residuals, standard(residuals * x) / np.sqrt(max(len(x), 1))])
        return Cloud(columns, self._weights, self._weights, np.zeros(self.k, bool), "spherical")
