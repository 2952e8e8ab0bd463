"""Write the code of a draw from a distribution, or of its quantile, from the families that a tool has."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from estimand.report.export.code import Code, NoEquivalentError, enclosed
from estimand.report.export.natives import kind_of, native_of
from estimand.report.export.tools import Tool

Recipe = Callable[[Any, "Writer"], Code]
# A table leaves out this much of each tail, which no simulation of a usual length would reach.
RAREST = 1e-9
_DECIMALS = 11
_MOST_LISTED = 2000


class Writer:
    """It writes draws, unless it is `at` a probability: then it writes quantiles, by the same recipes."""

    def __init__(self, tool: Tool, recipes: Mapping[type, Recipe]) -> None:
        self.tool, self._recipes = tool, recipes
        self._p: Code | None = None
        self._steps: list[tuple[str, Code]] = []
        self.notes: dict[str, None] = {}

    def script(self, draw: Code) -> str:
        if self._steps and self.tool.name == "excel":
            self.notes["LET needs Excel 2021 or later."] = None
        return self.tool.script(self._steps, draw)

    def call(self, phrase: str, *operands: Any) -> Code:
        if phrase not in self.tool.phrases:
            raise NoEquivalentError(f"{self.tool.title} has no equivalent")
        return Code(self.tool.phrases[phrase].format(*map(self.tool.literal, operands)))

    def power(self, base: Code, exponent: float) -> Code:
        raised = self.call("power", Code(enclosed(base)), Code(enclosed(exponent)))
        # Excel negates before it raises, and the others after.
        return Code(f"({raised})")

    def named(self, value: Any) -> Code:
        """For a value that is used twice. The underscore keeps Excel from reading the name as a cell."""
        self._steps.append((name := f"v_{len(self._steps) + 1}", Code(self.tool.literal(value))))
        return Code(name)

    def uniform(self) -> Code:
        return self._p or self.call("uniform")

    def at(self, p: Code) -> "Writer":
        other = copy.copy(self)
        other._p = p
        return other

    @property
    def falling(self) -> "Writer":
        """For a value that is then put through a decreasing function."""
        return self.at(1 - self._p) if self._p else self

    @property
    def apart(self) -> "Writer":
        """For independent draws, from which no quantile follows."""
        if self._p:
            raise NoEquivalentError(f"{self.tool.title} has no quantile function for a part of this distribution")
        return self

    def position(self, probabilities: Any) -> Code:
        """One of 1, 2, ..., with these probabilities."""
        starts = np.r_[0.0, np.cumsum(probabilities)[:-1]].round(_DECIMALS)
        return self.call("position", self.uniform(), starts)

    def one_of(self, values: Any, probabilities: Any) -> Code:
        if len(values) > _MOST_LISTED:
            raise NoEquivalentError("It has too many values to list")
        return self.call("item", values, self.position(probabilities))

    def of(self, dist: Any) -> Code:
        native = native_of(dist, self.tool)
        phrase = native and (native.quantile if self._p else native.draw or native.quantile)
        if native and phrase and not (self._p and dist.circular):
            code = Code(phrase.format(arguments=native.arguments, p=self.uniform())) * native.stretch + native.shift
            return self.call("modulo", code, dist.period) if getattr(dist, "circular", False) else code
        if recipe := self._recipes.get(kind_of(dist)):
            return recipe(dist, self)
        if getattr(dist, "is_atomic", False):
            return self.one_of(*dist.atoms())
        if getattr(getattr(dist, "support", None), "whole", False):
            low, high = float(dist.quantile(RAREST)), float(dist.isf(RAREST))
            if high - low < _MOST_LISTED:
                self.notes["The list holds the probability that a count is below each value in turn."] = None
                return self.position(np.diff(dist.cdf(np.arange(low, high + 1)), prepend=0.0)) + (low - 1)
        lack = "quantile function for" if self._p else "way to draw from"
        raise NoEquivalentError(f"{self.tool.title} has no {lack} this {kind_of(dist).__name__}")
