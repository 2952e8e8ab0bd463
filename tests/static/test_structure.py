"""Rules of the design, held by reading the source. Each is first shown a breach, which it must find."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

import estimand

ROOT = Path(estimand.__file__).parent
SOURCE = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
# Underscored members of named tuples, os, SciPy and Numba.
FOREIGN = {"_replace", "_asdict", "_fields", "_make", "_exit", "_parameterizations", "_shape_info", "_cache"}


def nodes(source, kinds):
    return ((path, node) for path, tree in source.items() for node in ast.walk(tree) if isinstance(node, kinds))


def package(path):
    return path.partition("/")[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in FOREIGN


def members(owner):
    for node in ast.walk(owner):
        match node:
            case (
                ast.FunctionDef(name) | ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store())
            ):
                yield name


def privates_of_other_packages(source):
    own = defaultdict(set)
    for path, owner in nodes(source, ast.ClassDef):
        own[package(path)].update(members(owner))
    for path, node in nodes(source, (ast.Attribute, ast.Call, ast.ImportFrom)):
        match node:
            case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super"))):
                pass
            case ast.Attribute(attr=name) | ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                if is_private(name) and name not in own[package(path)]:
                    yield f"{path}: {name}"
            case ast.ImportFrom(module, names) if not f"{module}.".startswith(f"estimand.{package(path)}."):
                yield from (f"{path}: {alias.name}" for alias in names if is_private(alias.name))


BREACHES = [
    (privates_of_other_packages, "fit._solution"),
    (privates_of_other_packages, "getattr(fit, '_solution', None)"),
    (privates_of_other_packages, "from estimand.data.sample import _ends"),
]


@pytest.mark.parametrize(("rule", "code"), BREACHES)
def test_a_rule_finds_a_breach(rule, code):
    assert list(rule({"tasks/a.py": ast.parse(code), "engine/b.py": ast.parse("class Fit: _solution = None")}))


@pytest.mark.parametrize("rule", dict(BREACHES))
def test_the_source_keeps_a_rule(rule):
    assert sorted(rule(SOURCE)) == []
