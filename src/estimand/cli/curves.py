"""A formula whose right side is a curve: a named one, or arithmetic of columns and parameters."""

import re
from collections.abc import Mapping
from typing import Any

import estimand as es
from estimand.cli import models
from estimand.data.files.table import FileTable
from estimand.methods.curves.shapes import SHAPES

_NAMED = re.compile(rf"(?<![\w`])({'|'.join(SHAPES).replace('-', '[-_]')})\s*\(", re.IGNORECASE)


def is_named_curve(formula: str) -> bool:
    return bool(_NAMED.search(re.sub("`[^`]*`", "", formula)))


def response_of(formula: str) -> str:
    """As a formula of its own."""
    return f"{_sides(formula)[0]} ~ 1"


def _sides(formula: str) -> tuple[str, str]:
    found = re.fullmatch(r"((?:`[^`]*`|[^`~])+)~(.*)", formula, re.DOTALL)
    if not (found and found[1].strip()):
        raise ValueError("a curve needs a response, as in 'y ~ logistic(x)'")
    return found[1].strip(), _NAMED.sub(lambda name: name[0].replace("-", "_"), found[2].strip())


def numbers_by_name(texts: list[str], option: str) -> dict[str, Any]:
    return models.assignments((part for text in texts for part in text.split(",")), option)


def fitted_curve(
    table: FileTable, formula: str, frame: Mapping[str, Any], start: Mapping[str, Any], held: Any, **options: Any
) -> Any:
    """`frame` has the columns of the response."""
    from estimand.methods.curves.text import CurveText, names_in
    from estimand.methods.formulas.arithmetic import CONSTANTS
    from estimand.methods.formulas.formula import Formula

    response, text = _sides(formula)
    names, shape = names_in(text), CurveText(text, ()).shape
    if shape is None and is_named_curve(text):
        raise ValueError("a named curve is the whole right side, and of one value, as in 'y ~ logistic(log(x))'")
    parameters = [] if shape else [name for name in names if name in start or name in held]
    columns = [name for name in names if name not in parameters and (name not in CONSTANTS or table.matches(name))]
    if not shape:
        for name in start.keys() - set(names):
            raise ValueError(f"--start gives {name}, which is not in the curve")
        for name in (name for name in columns if not table.matches(name)):
            raise ValueError(f"{name} is not a column; if it is a parameter, give it a --start")
    if not columns:
        raise ValueError("the curve must have a column in it")
    x = {name: table.numbers(name) for name in columns}
    y = Formula(response_of(formula)).read(frame).response
    found = es.fit_curve(
        CurveText(text, tuple(columns)), x if columns[1:] else x[columns[0]], y, start, held=held, **options
    )
    return found.of_column(next(iter(frame)) if isinstance(y, es.Censored) else response.replace("`", ""))


def _pairs(texts: list[str]) -> dict[str, str]:
    return {part.partition("=")[0].strip(): part for text in texts for part in text.split(",")}


def without(starts: list[str], held: str) -> list[str]:
    return [part for name, part in _pairs(starts).items() if name not in _pairs([held])]


def used_in(starts: list[str], formula: str) -> list[str]:
    return [part for name, part in _pairs(starts).items() if re.search(rf"\b{re.escape(name)}\b", formula)]
