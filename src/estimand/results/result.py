"""What all results share. Each describes itself as plain parts, and `report` turns those into text or HTML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from estimand.data.censoring import Censoring
from estimand.data.quantities import LabReadings
from estimand.data.weights import Weighting

# A user's function of what was fitted, to a number or an array.
Question = Callable[[Any], Any]
# What models can be ranked by, and the name of each in print. "icl" is only for the number of a mixture's components.
CRITERION_NAMES = {"bic": "BIC", "aic": "AIC", "aicc": "AICc", "cv": "held-out deviance", "icl": "ICL"}
CRITERIA = tuple(name for name in CRITERION_NAMES if name != "icl")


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
    # The name of the column that it is about, for the axes of its pictures.
    column: str | None = None

    def of_column(self, name: str | None) -> Self:
        """Give the data's column this name in pictures, and return the result. None changes nothing."""
        # The same name as plain text would say less.
        if name is not None and not (type(name) is str and name == self.column):
            vars(self)["column"] = name  # some results are frozen, and a name is no part of their value
        if isinstance(name, LabReadings) and (counts := getattr(self, "censoring", None)):
            vars(self)["censoring"] = counts._replace(are_times=False)
        return self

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

    def report(self, path: Any, title: str | None = None, parts: Any = (), level: float = 0.95, **options: Any) -> None:
        """Write one self-contained HTML page.

        Args:
            path: The file to write.
            title: The page's heading.
            parts: Sentences and other results, such as estimates, to put under the headline. For groups, a
                mapping from keys to these puts them in each group's section.
            level: The chance that the page's intervals and bands cover the truth.
            **options: Those of `plot`. Each goes to the pictures that take it.
        """
        from estimand.report.page import write_report

        check_level(level)
        write_report(self, path, title, parts, level, **options)

    def save(self, path: Any) -> None:
        """Write it as JSON to `path`, for `es.load`."""
        from estimand.report.saved import save

        save(self, path)


def parts_of(result: Result) -> list[Part]:
    """What a result says of itself."""
    return result._parts()


def common_dist(result: Any, default: Any = None) -> Any:
    """The fitted distribution, if the result has one that covariates do not change."""
    return default if getattr(result, "has_covariates", False) else getattr(result, "dist", default)


def count(n: float) -> str:
    return f"{n:,.0f}" if n == round(n) else f"{n:,.6g}"


def censoring_words(censoring: Censoring) -> str:
    if censoring.is_life_test:
        failures = f"{count(censoring.exact)} failure{'s' * (censoring.exact != 1)}"
        return f"{failures}, {count(censoring.right)} censored"
    kinds = zip(censoring, ("exact", "left-censored", "interval-censored", "right-censored"), strict=False)
    return ", ".join(f"{count(number)} {kind}" for number, kind in kinds if number)


def observations(n: float, weighting: Weighting | None = None, censoring: Censoring | None = None) -> str:
    """How much data a result rests on, for its title."""
    kinds = f" ({censoring_words(censoring)})" if censoring else ""
    if weighting is not None and weighting.sampling:
        return f"{count(weighting.rows)} weighted row{'s' * (weighting.rows != 1)}{kinds}"
    return f"{count(n)} observation{'s' * bool(n != 1)}{kinds}"


def weighting_parts(n: float, weighting: Weighting | None) -> list[Part]:
    """How the weights were taken, unless they only chose rows."""
    if weighting is None or (weighting.rows == n and not weighting.sampling):
        return []
    if weighting.sampling:
        return [f"The weights are taken as sampling weights, so the effective number of rows is {n:,.1f}."]
    stand = f"{count(weighting.rows)} row{'s stand' if weighting.rows != 1 else ' stands'}"
    return [f"The weights are taken as frequencies: {stand} for {observations(n)}."]


def missing_parts(n_missing: float) -> list[Part]:
    return [f"Left out as missing: {count(n_missing)}."] if n_missing else []


def entry_labels(name: str, value: Any, names: Any = None, within: tuple[int, ...] = ()) -> dict[str, tuple[int, ...]]:
    """The label and the index of each distinct number. `names` are the columns', and `within` leads every index."""
    value = np.asarray(value)
    is_symmetric = value.ndim == 2 and len(value) == len(value.T) and np.allclose(value, value.T, atol=0)
    names = names if names and set(value.shape) == {len(names)} else range(value.size)

    def label(index: tuple[int, ...]) -> str:
        places = [*within, *(names[i] for i in index)]
        return f"{name}[{', '.join(map(str, places))}]" if places else name

    return {label(index): index for index in np.ndindex(value.shape) if not is_symmetric or index[0] <= index[1]}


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
    side: str | None = None  # "lower" or "upper" for a one-sided bound

    def _parts(self) -> list[Part]:
        rows = []
        for value, low, high in zip(*(np.ravel(v).tolist() for v in (self.value, self.low, self.high)), strict=True):
            error = min((side for side in (value - low, high - value) if side > 0), default=0.0)
            # An end that is orders of magnitude away needs few digits.
            rows.append([Measured(number, np.fmax(error, abs(number - value) / 100)) for number in (value, low, high)])
        interval = f"{100 * self.level:g}% {self.method} {f'{self.side} bound' if self.side else 'interval'}"
        if np.ndim(self.value):
            return [f"Estimates, each with its {interval}", Table(["value", "low", "high"], rows), *self.notes]
        value, low, high = rows[0]
        ends = {"lower": [low], "upper": [high]}.get(self.side or "", [low, " to ", high])
        return [Line((value, f" ({interval} ", *ends, ")")), *self.notes]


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
