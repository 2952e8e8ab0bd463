"""What all results share. Each describes itself as plain parts, and `report` turns those into text or HTML."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from estimand.data.weights import Weighting
from estimand.families.base import Distribution
from estimand.numerics.types import Array, Seed
from estimand.results.sandwich import WeightedRows

if TYPE_CHECKING:
    import pandas as pd

    from estimand.results.gof import GoodnessOfFit
    from estimand.results.intervals import ConfidenceIntervals
    from estimand.tasks.comparison.compared import Compared

# What models can be ranked by, and the name of each in print. "icl" is only for the number of a mixture's components.
CRITERION_NAMES = {"bic": "BIC", "aic": "AIC", "aicc": "AICc", "cv": "held-out deviance", "icl": "ICL"}
CRITERIA = tuple(name for name in CRITERION_NAMES if name != "icl")

Fitted_co = TypeVar("Fitted_co", bound=Distribution, covariant=True)


class Measured(NamedTuple):
    """A number to show with as many digits as its `error` justifies."""

    value: float
    error: float


class Table(NamedTuple):
    """Cells are text, numbers, `Measured` numbers, or None for a blank."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Heading(NamedTuple):
    text: str


class Line(NamedTuple):
    """A paragraph made of cells."""

    cells: Sequence[Any]


# A string is a paragraph.
Part = Heading | Table | Line | str


class Result:
    # Whether it was loaded from a file, without data that would let it do more.
    lacks_data = False

    def _parts(self) -> list[Part]:
        raise NotImplementedError

    def summary(self) -> str:
        """The result as text."""
        from estimand.report.text import as_text

        return as_text(self._parts())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from estimand.report.text import as_html

        return as_html(self._parts())

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw it, and return the Matplotlib axes.

        Args:
            *args: The kind of picture, where the result has several.
            **options: `ax`, to draw on your own axes, and any that the kind of picture takes.
        """
        from estimand.report.plots import plot

        return plot(self, *args, **options)

    def report(self, path: Any, title: str | None = None) -> None:
        """Write one self-contained HTML page.

        Args:
            path: The file to write.
            title: The page's heading.
        """
        from estimand.report.page import write_report

        write_report(self, path, title)

    def save(self, path: Any) -> None:
        """Write it as JSON to `path`, for `es.load`."""
        from estimand.report.saved import save

        save(self, path)


def count(n: float) -> str:
    return f"{n:,.0f}" if n == round(n) else f"{n:,.6g}"


def observations(n: float, weighting: Weighting | None = None) -> str:
    """How much data a result rests on, for its title."""
    if weighting is not None and weighting.sampling:
        return f"{count(weighting.rows)} weighted row{'s' * (weighting.rows != 1)}"
    return f"{count(n)} observation{'s' * bool(n != 1)}"


def weighting_parts(n: float, weighting: Weighting | None) -> list[Part]:
    """How the weights were taken, unless they only chose rows."""
    if weighting is None or (weighting.rows == n and not weighting.sampling):
        return []
    if weighting.sampling:
        return [f"The weights are taken as sampling weights, so the effective number of rows is {n:,.1f}."]
    stand = f"{count(weighting.rows)} row{'s stand' if weighting.rows != 1 else ' stands'}"
    return [f"The weights are taken as frequencies: {stand} for {observations(n)}."]


def check_no_statistic(statistic: str | None, model: Distribution) -> None:
    if statistic is not None:
        raise ValueError(f"a {type(model).__name__} has one test of fit, so it takes no statistic={statistic!r}")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """A quantity and its interval. The three numbers are arrays if the quantity is."""

    value: Any
    low: Any
    high: Any
    level: float
    method: str
    notes: tuple[str, ...] = ()
    failed: int = 0  # bootstrap replicates that could not be fitted

    def _parts(self) -> list[Part]:
        rows = []
        for value, low, high in zip(*(np.ravel(v).tolist() for v in (self.value, self.low, self.high)), strict=True):
            error = min((side for side in (value - low, high - value) if side > 0), default=0.0)
            # An end that is orders of magnitude away needs few digits.
            rows.append([Measured(number, np.fmax(error, abs(number - value) / 100)) for number in (value, low, high)])
        interval = f"{100 * self.level:g}% {self.method} interval"
        if np.ndim(self.value):
            return [f"Estimates, each with its {interval}", Table(["value", "low", "high"], rows), *self.notes]
        return [Line((rows[0][0], f" ({interval} ", rows[0][1], " to ", rows[0][2], ")")), *self.notes]


@dataclass(frozen=True, repr=False)
class Test(Result):
    """A statistic, and the chance of one at least as large if the hypothesis under test is true."""

    name: str
    statistic: float
    pvalue: float
    method: str
    df: float | None = None
    notes: tuple[str, ...] = ()
    failed: int = 0  # simulated data sets that could not be fitted

    __test__ = False  # for pytest, which collects by name

    def _parts(self) -> list[Part]:
        return [f"{self.name}: statistic {self.statistic:.4g}, p-value {self.pvalue:.3g} ({self.method})", *self.notes]


class Estimated(Result):
    """Estimates of named parameters. Every kind answers to these names, or says why one makes no sense for it."""

    if TYPE_CHECKING:  # some kinds compute these two, and others store them

        @property
        def params(self) -> dict[str, Any]: ...
        @property
        def stderr(self) -> dict[str, Any]: ...

    def confint(self, *args: Any, **options: Any) -> Mapping[str, tuple[Any, Any]]:
        """The (low, high) of each entry of `stderr`."""
        raise NotImplementedError

    def estimate(self, *args: Any, **options: Any) -> Estimate:
        """A function of the estimates, with an interval."""
        raise NotImplementedError

    def gof(self, *args: Any, **options: Any) -> Test:
        """Test whether the data could have come from this model."""
        raise NotImplementedError

    def _value_of(self, name: str) -> Any:
        """The estimate that goes with an entry of `stderr`."""
        return self.params[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        """The label and the index of each distinct number in an estimate."""
        return {name: ()}

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame with a row for each estimated number: `estimate`, `stderr`, `low` and `high`.

        Args:
            level: The chance that an interval covers the true value.
            method: As for `confint`, whose default it has.
            **options: Others of `confint`, such as `seed`.
        """
        import pandas as pd

        ends = self.confint(level, **options) if method is None else self.confint(level, method, **options)
        rows: dict[str, list[float]] = {}
        for name, errors in self.stderr.items():
            columns = np.broadcast_arrays(self._value_of(name), errors, *ends[name])
            rows |= {label: [column[index] for column in columns] for label, index in self._numbers_of(name).items()}
        return pd.DataFrame(list(rows.values()), list(rows), ["estimate", "stderr", "low", "high"], float)


class Scored(Estimated):
    """A result with a likelihood.

    `n` is the number of observations: the sum of frequencies, or the effective number of rows with sampling weights.
    """

    weighting: Weighting | None = None
    n: float
    n_params: int
    n_missing: int
    loglik: float
    notes: list[str]

    @property
    def observations(self) -> str:
        """How much data this rests on, in words."""
        return observations(self.n, self.weighting)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 n_params - 2 loglik. Lower is better."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def aicc(self) -> float:
        """AIC corrected for a small sample. Infinite if there are too few observations for the correction."""
        spare = self.n - self.n_params - 1
        return self.aic + 2 * self.n_params * (self.n_params + 1) / spare if spare > 0 else np.inf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, n_params log(n) - 2 loglik."""
        return float(self.n_params * np.log(self.n) - 2 * self.loglik)

    def _compared(self) -> "Compared":
        """For a likelihood-ratio test against groups or a regression."""
        raise TypeError("these two kinds of result have no likelihood-ratio test; compare their AIC if both have one")

    def _lr_test_of(self, restricted: "Scored", full: "Scored", **options: Any) -> Test:
        """Of a pair that has this result in it, where that is not a `Fit`."""
        raise NotImplementedError

    def _closing_parts(self) -> list[Part]:
        scores = f"log-likelihood {self.loglik:.3f}, AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"
        missing = [f"Left out as missing: {count(self.n_missing)}."] if self.n_missing else []
        return [scores, *weighting_parts(self.n, self.weighting), *missing, *self.notes]


class Estimator(Enum):
    """How a fit's estimates were chosen. The values are for print."""

    MAXIMUM_LIKELIHOOD = "maximum likelihood"
    POSTERIOR_MODE = "maximum a posteriori"
    UNBIASED = "the unbiased estimator"
    MOMENTS = "the method of moments"


class LimitNote(NamedTuple):
    """That the best member of a `model` is another distribution, which its members tend to."""

    model: str
    limit: str
    why: str

    def __str__(self) -> str:
        return f"The best {self.model} is its limit, {self.limit}: {self.why}."


class Fit(Scored, Generic[Fitted_co]):
    """A model with its holes filled. Each kind of model has a subclass.

    Attributes:
        model: What was fitted.
        dist: The fitted distribution.
        cov: The covariance of the estimates, flattened in the order of `stderr`.
        loglik: The log-likelihood, with every constant.
        n: The number of observations: the sum of frequencies, or the effective number of rows with sampling weights.
        n_params: The number of estimated parameters.
        n_missing: The number of rows left out as missing.
        at_limit: Whether `dist` is another family, which the model's tends to.
        notes: Anything else that a reader of the result should know.
    """

    model: Distribution
    dist: Fitted_co
    at_limit = False
    limit_note: LimitNote | None = None
    estimator = Estimator.MAXIMUM_LIKELIHOOD
    cov: Array
    _stand_in: WeightedRows | None = None
    # For a mixture: each reported name's own name, and the component or components that have it.
    _layout: Mapping[str, tuple[str, list[int] | int]] | None = None

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter of `dist`, held or estimated."""
        return self.dist.params

    @cached_property
    def method(self) -> str:
        """The estimator in words, which a fit may make more exact."""
        return self.estimator.value

    def stands_for(self, weighting: Weighting | None, rows: WeightedRows | None = None) -> None:
        """This is a fit to a summary of rows that had such weights. `rows` stands in for them in a sandwich."""
        self.weighting, self._stand_in = weighting, rows

    @property
    def _estimated(self) -> Sequence[str]:
        return self.model.holes

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each estimated parameter, in its shape."""
        errors, found = np.sqrt(np.diag(self.cov)), {}
        for name in self._estimated:
            shape = np.shape(self.params[name])
            own, errors = np.split(errors, [np.prod(shape, dtype=int)])
            found[name] = own.reshape(shape) if shape else float(own[0])
        return found

    def confint(
        self, level: float = 0.95, method: str = "profile", *, replicates: int | None = None, seed: Seed = None
    ) -> "ConfidenceIntervals":
        """Each estimated parameter's interval, as {name: (low, high)}. An end that does not exist is infinite.

        Args:
            level: The chance that an interval covers the true value.
            method: "profile", "wald", "bootstrap" (data simulated from the fit) or "resample" (rows drawn again).
            replicates: For the last two methods, the number of data sets to refit. By default 2,000.
            seed: For the last two methods. Without one they repeat.
        """
        raise NotImplementedError

    def estimate(
        self,
        function: Callable[[Any], Any],
        level: float = 0.95,
        method: str = "profile",
        *,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """`function(dist)` with an interval: `fit.estimate(lambda d: d.quantile(0.99))`.

        Args:
            function: From a distribution to a number, or an array of them.
            level: The chance that the interval covers the true value.
            method: As for `confint`.
            scale: Where Wald's interval is symmetric: "identity", "log" or "logit". By default the log for a
                quantity that is always positive, and the logit for a probability.
            replicates: As for `confint`.
            seed: As for `confint`.
        """
        raise NotImplementedError

    def gof(self, statistic: str | None = None, *, replicates: int = 999, seed: Seed = 0) -> "GoodnessOfFit":
        """Test whether the data could have come from this model. A small p-value says that it could not.

        Args:
            statistic: For one column of numbers: "ad" (Anderson-Darling, the default), "ks" or "cvm"; on a circle,
                "watson" or "kuiper". Other models have one test each.
            replicates: The number of data sets to simulate from the fit and refit.
            seed: For the simulation.
        """
        raise NotImplementedError

    def _lr_test(self, restricted: Any, **options: Any) -> Test:
        raise TypeError(f"lr_test takes fits by maximum likelihood, which a {type(self.model).__name__} is not")

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        """Axes are a mixture's components, then columns or levels. A matrix is symmetric, so it has a triangle."""
        shape, layout = np.shape(self.params[name]), self._layout
        by_component = int(layout is not None and (name not in layout or isinstance(layout[name][1], list)))
        labels = getattr(self.dist, "names", None) or getattr(self.dist, "levels", None)

        def label(index: tuple[int, ...]) -> str:
            places = (labels[i] if labels and axis >= by_component else i for axis, i in enumerate(index))
            return f"{name}[{', '.join(map(str, places))}]" if index else name

        return {label(i): i for i in np.ndindex(shape) if list(i[by_component:]) == sorted(i[by_component:])}

    def _title(self) -> Heading:
        return Heading(f"{type(self.dist).__name__}, fitted to {self.observations} by {self.method}")

    def _estimate_table(self, intervals: Mapping[str, tuple[Any, Any]] | None = None) -> Table:
        """The scalar parameters, with their 95% intervals if given."""
        rows: list[list[Any]] = []
        ends = ["95% low", "95% high"] if intervals is not None else []
        for name, value in self.params.items():
            if name in self.stderr:
                error = self.stderr[name]
                numbers = (value, error or None, *(intervals[name] if intervals else ()))
                rows.append([name, *(None if number is None else Measured(number, error) for number in numbers)])
            elif np.ndim(value) == 0:
                rows.append([f"{name} (given)", value, *[None] * (1 + len(ends))])
        return Table(["parameter", "estimate", "stderr", *ends], rows)
