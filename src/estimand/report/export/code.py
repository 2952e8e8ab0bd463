"""Arithmetic on pieces of code, which the four tools write alike."""

import numpy as np

_SUM, _PRODUCT, _ATOM = range(3)


class NoEquivalentError(Exception):
    """The tool lacks something, which the message names."""


def number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


class Code:
    """An expression, which knows how tightly it binds."""

    __array_ufunc__ = None  # so that NumPy's numbers leave their arithmetic to this class

    def __init__(self, text: str, binding: int = _ATOM) -> None:
        self.text, self.binding = text, binding

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Operand") -> "Code":
        if not isinstance(other, Code) and other <= 0:
            return _joined(self, "-", -other, _SUM) if other else self
        return _joined(self, "+", other, _SUM)

    def __radd__(self, other: float) -> "Code":
        return _joined(other, "+", self, _SUM) if other else self

    def __sub__(self, other: "Operand") -> "Code":
        return _joined(self, "-", other, _SUM) if isinstance(other, Code) else self + -other

    def __rsub__(self, other: float) -> "Code":
        return _joined(other, "-", self, _SUM) if other else -self

    def __neg__(self) -> "Code":
        return Code(f"-{enclosed(self, _PRODUCT)}", _SUM)

    def __mul__(self, other: "Operand") -> "Code":
        return _joined(self, "*", other, _PRODUCT) if isinstance(other, Code) else other * self

    def __rmul__(self, other: float) -> "Code":
        return self if other == 1 else -self if other == -1 else _joined(other, "*", self, _PRODUCT)

    def __truediv__(self, other: "Operand") -> "Code":
        return self if other == 1 else _joined(self, "/", other, _PRODUCT)

    def __rtruediv__(self, other: float) -> "Code":
        return _joined(other, "/", self, _PRODUCT)

    def __lt__(self, other: "Operand") -> "Code":
        return Code(f"{self} < {as_code(other)}", _SUM)


Operand = Code | float


def as_code(value: Operand) -> Code:
    if isinstance(value, Code):
        return value
    if not np.isfinite(value):
        raise NoEquivalentError("A parameter is beyond the range of numbers")
    return Code(number(value), _SUM if value < 0 else _ATOM)


def enclosed(value: Operand, binding: int = _ATOM) -> str:
    code = as_code(value)
    return code.text if code.binding >= binding else f"({code})"


def _joined(left: Operand, sign: str, right: Operand, binding: int) -> Code:
    return Code(f"{enclosed(left, binding)} {sign} {enclosed(right, binding + 1)}", binding)
