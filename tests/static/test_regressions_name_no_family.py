"""Regressions and curves learn what a family is like from what it declares, and never from which one it is."""

import ast
from pathlib import Path

import pytest

import estimand as es

METHODS = Path(es.__file__).parent / "methods"
SOURCES = [path for package in ("regression", "curves") for path in sorted((METHODS / package).rglob("*.py"))]


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


PUBLIC = [getattr(es, name) for name in es.__all__]  # which imports them all
OURS = {kind.__name__ for kind in descendants(es.Distribution) if kind.__module__.startswith("estimand.")}
FAMILIES = OURS - {"Distribution", "Family"}
TEXTS = {"__name__", "__qualname__"}
SEARCHES = {"startswith", "endswith", "find", "search", "match", "fullmatch", "get"}


def operands(node):
    """What a node tests, or looks something up by."""
    match node:
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Call(func=ast.Name(id="isinstance" | "issubclass")):
            return node.args[1:]
        case ast.Call(func=ast.Attribute(attr=name, value=subject)) if name in SEARCHES:
            return [subject, *node.args]
        case ast.Match():
            return [node.subject, *(case.pattern for case in node.cases)]
        case ast.Dict():
            return filter(None, node.keys)
    return []


def gives_identity(node):
    """Whether it is a family, a family's name, the text of an error, or a result's description of its method."""
    match node:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return name in FAMILIES
        case ast.Attribute(attr=name):
            return name in {*FAMILIES, *TEXTS, "method"}
        case ast.Call(func=ast.Name(id="str" | "repr"), args=[ast.Name(id=name)]):
            return name in ("error", "family", "model")
    return False


def questions(source):
    tested = (operand for node in ast.walk(ast.parse(source)) for operand in operands(node))
    return sorted({node.lineno for operand in tested for node in ast.walk(operand) if gives_identity(node)})


def test_no_line_asks_which_family_it_is():
    assert len(SOURCES) > 20
    found = [f"{path.relative_to(METHODS)}:{line}" for path in SOURCES for line in questions(path.read_text("utf-8"))]
    assert found == []


@pytest.mark.parametrize(
    "line",
    [
        "isinstance(family, Poisson | Gamma)",
        "issubclass(family, es.Mixture)",
        "type(model) is LogNormal",
        "family in (Bernoulli, Binomial)",
        "name == 'Weibull'",
        "TABLE.get(family.__name__)",
        "{Normal: 1}",
        "'separation' in str(error)",
        "fit.method.startswith('least')",
    ],
)
def test_each_way_of_asking_is_seen(line):
    assert questions(line) == [1]
