"""A curve that is written as text: `logistic(log(dose))`, or `top * exp(-rate * hours)`."""

import ast
import functools
from dataclasses import dataclass
from typing import Any

from estimand.methods.curves.shapes import SHAPES
from estimand.methods.formulas.arithmetic import CONSTANTS, FUNCTIONS, tree_of, worked_out
from estimand.methods.formulas.code import bare_column
from estimand.numerics.types import Value


def _shape_and_body(text: str) -> tuple[str | None, ast.expr]:
    match tree := tree_of(text):
        case ast.Call(ast.Name(name), [argument], []) if (shape := name.lower().replace("_", "-")) in SHAPES:
            return shape, argument
    return None, tree


def names_in(text: str) -> list[str]:
    """Of columns, parameters and constants."""
    nodes = list(ast.walk(tree_of(text)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = sorted((node for node in nodes if isinstance(node, ast.Name) and node not in called), key=_place)
    return list(dict.fromkeys(str(bare_column(node)) for node in names))


def _place(node: ast.Name) -> int:
    return node.col_offset


@dataclass(frozen=True)
class CurveText:
    """A function of `x`, which is its one column or a dict of its `columns`. Its other names are its parameters.

    A named shape is of the arithmetic in its brackets, and `origin` is the least value of that.
    """

    text: str
    columns: tuple[str, ...]
    origin: float = 0.0

    @functools.cached_property
    def shape(self) -> str | None:
        return _shape_and_body(self.text)[0]

    def inner(self, x: Any, /, **params: Value) -> Value:
        """The whole curve, or what its named shape is of."""
        known = CONSTANTS | (x if isinstance(x, dict) else {self.columns[0]: x}) | params

        def named(node: ast.expr) -> Any:
            if (name := bare_column(node)) in known:
                return known[name]
            raise ValueError(
                f"a curve cannot hold {ast.unparse(node)[:80]}; it is one of {', '.join(SHAPES).replace('-', '_')} of"
                f" some columns, or arithmetic of columns and parameters with {', '.join(FUNCTIONS)}"
            )

        return worked_out(_shape_and_body(self.text)[1], named)

    def __call__(self, x: Any, /, **params: Value) -> Value:
        if self.shape is None:
            return self.inner(x, **params)
        return SHAPES[self.shape].function(self.inner(x), self.origin, **params)
