"""How each tool spells the few things that the code needs."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.report.export.code import Code, NoEquivalentError, number

Steps = Sequence[tuple[str, Code]]
_DRAWS = 1000
# Excel's own limits, in characters.
_LONGEST_FORMULA, _LONGEST_TEXT = 8192, 255


class Tool(NamedTuple):
    name: str
    title: str
    comment: str
    # Positions count from 1. A phrase whose operands need brackets has them.
    phrases: Mapping[str, str]
    quoted: Callable[[str], str]
    script: Callable[[Steps, Code], str]

    def literal(self, value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return self.phrases["true" if value else "false"]
        if isinstance(value, Code | int | np.integer):
            return str(value)
        if isinstance(value, float | np.floating):
            return "-" * bool(value < 0) + self.phrases["infinity"] if math.isinf(value) else number(float(value))
        if not isinstance(value, list | tuple | np.ndarray):
            return self.quoted(str(value))
        return self.phrases["matrix" if np.ndim(value[0]) else "list"].format(", ".join(map(self.literal, value)))


def _python_script(*imports: str) -> Callable[[Steps, Code], str]:
    def script(steps: Steps, draw: Code) -> str:
        start = ["import numpy as np", *imports, f"rng, n = np.random.default_rng(), {_DRAWS}"]
        return "\n".join([*start, *(f"{name} = {code}" for name, code in [*steps, ("x", draw)])])

    return script


def _r_script(steps: Steps, draw: Code) -> str:
    return "\n".join(f"{name} <- {code}" for name, code in [("n", _DRAWS), *steps, ("x", draw)])


def _excel_formula(steps: Steps, draw: Code) -> str:
    named = "".join(f"{name}, {code}, " for name, code in steps)
    if len(formula := f"=LET({named}{draw})" if steps else f"={draw}") > _LONGEST_FORMULA:
        raise NoEquivalentError("Its formula is longer than Excel allows")
    return formula


def _excel_text(text: str) -> str:
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        raise NoEquivalentError("A label is too long for a formula in Excel, or has a control character")
    return '"{}"'.format(text.replace('"', '""'))


def _r_text(text: str) -> str:
    """R refuses a character that turns the text's direction, unless it is escaped."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{{{ord(letter):x}}}" for letter in quoted)


_FUNCTIONS = ("log", "log1p", "exp", "expm1", "sqrt", "sinh", "tan", "abs", "floor")
_PYTHON = {name: f"np.{name}({{}})" for name in _FUNCTIONS} | {
    "true": "True",
    "false": "False",
    "infinity": "np.inf",
    "list": "[{}]",
    "matrix": "[{}]",
    "power": "{} ** {}",
    "minimum": "np.minimum({}, {})",
    "maximum": "np.maximum({}, {})",
    "modulo": "np.mod({}, {})",
    "where": "np.where({}, {}, {})",
    "position": "np.digitize({}, {})",
    "item": "np.array({})[{} - 1]",
    "choose": "np.stack([{1}])[{0} - 1, np.arange(n)]",
    "choose rows": "np.stack([{1}])[{0} - 1, np.arange(n)]",
    "interpolate": "np.interp({}, {}, {})",
    "uniform": "rng.random(n)",
    "gamma": "rng.standard_gamma({}, n)",
    "binomial": "rng.binomial({}, {}, n)",
}
_R = {name: f"{name}({{}})" for name in _FUNCTIONS} | {
    "true": "TRUE",
    "false": "FALSE",
    "infinity": "Inf",
    "list": "c({})",
    "matrix": "rbind({})",
    "power": "{}^{}",
    "minimum": "pmin({}, {})",
    "maximum": "pmax({}, {})",
    "modulo": "(({}) %% {})",
    "where": "ifelse({}, {}, {})",
    "position": "findInterval({}, {})",
    "item": "{}[{}]",
    "choose": "cbind({1})[cbind(1:n, {0})]",
    "choose rows": "rbind({1})[({0} - 1) * n + 1:n, ]",
    "interpolate": 'approx({1}, {2}, {0}, ties = "ordered")$y',
    "uniform": "runif(n)",
    "gamma": "rgamma(n, {})",
    "binomial": "rbinom(n, {}, {})",
}
_EXCEL = {name: f"{name.upper()}({{}})" for name in _FUNCTIONS} | {
    "log": "LN({})",
    "log1p": "LN(1 + {})",
    "expm1": "(EXP({}) - 1)",
    "floor": "INT({})",
    "true": "TRUE",
    "false": "FALSE",
    "infinity": "1E+307",
    "list": "{{{}}}",
    "power": "{}^{}",
    "minimum": "MIN({}, {})",
    "maximum": "MAX({}, {})",
    "modulo": "MOD({}, {})",
    "where": "IF({}, {}, {})",
    "position": "MATCH({}, {})",
    "item": "INDEX({}, 1, {})",
    "choose": "CHOOSE({}, {})",
    "uniform": "RAND()",
    "gamma": "GAMMA.INV(RAND(), {}, 1)",
    "binomial": "BINOM.INV({}, {}, RAND())",
}

TOOLS = {
    tool.name: tool
    for tool in (
        Tool("scipy", "SciPy", "# ", _PYTHON, repr, _python_script("from scipy import stats")),
        Tool("numpy", "NumPy", "# ", _PYTHON, repr, _python_script()),
        Tool("r", "R", "# ", _R, _r_text, _r_script),
        Tool("excel", "Excel", "", _EXCEL, _excel_text, _excel_formula),
    )
}
