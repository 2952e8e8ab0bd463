"""Rules of the design, held by reading the source. Each is first shown a breach, which it must find."""

import ast
import functools
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import estimand

ROOT = Path(estimand.__file__).parent
SOURCE = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
# Underscored members of named tuples, os, SciPy and Numba.
FOREIGN = {
    "_replace",
    "_asdict",
    "_fields",
    "_make",
    "_exit",
    "_parameterizations",
    "_shape_info",
    "_get_support",
    "_argcheck",
    "_support_mask",
    "_cache",
}
MOST_UNNAMED_IN_FILE = 6


@functools.cache
def walked(tree):
    return list(ast.walk(tree))


def nodes(source, kinds):
    return ((path, node) for path, tree in source.items() for node in walked(tree) if isinstance(node, kinds))


def package(path):
    return path.partition("/")[0]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in FOREIGN


def members(owner):
    for node in walked(owner):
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


def questions_about_laziness(source):
    asking = {"is_lazy", "streamed", "Lazy", "Scan", "ScannedColumn", "StreamedMatrix", "StreamedSample", "Partitions"}
    for path, node in nodes(source, (ast.Name, ast.Attribute)):
        if package(path) != "data" and getattr(node, "id", getattr(node, "attr", None)) in asking:
            yield path


def imports_that_dodge_a_cycle(source):
    """Results call up into `report`, and fits into `bayes`. Any other import in a function only saves time."""

    def modules(statement):
        names = [alias.name for alias in statement.names]
        if isinstance(statement, ast.ImportFrom):
            names = [statement.module, *(f"{statement.module}.{name}" for name in names)]
        return source.keys() & {f"{name}".removeprefix("estimand.").replace(".", "/") + ".py" for name in names}

    def imports(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from modules(node)
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
            for child in ast.iter_child_nodes(node):
                yield from imports(child)

    def downward(path, node):
        upward = {"report", "bayes"} if path == "results/fit.py" else {"report"} - {package(path)}
        return {other for other in imports(node) if package(other) not in upward}

    graph = {path: downward(path, tree) for path, tree in source.items()}
    for path, function in nodes(source, ast.FunctionDef):
        reached, ahead = set(), downward(path, function)
        while ahead:
            reached |= ahead
            ahead = set().union(*map(graph.get, ahead)) - reached
        if path in reached:
            yield f"{path}: {function.name}"


def steering_by_text(source):
    """A class's name, a method's, an error or a note that is compared with a literal or searched for one."""
    for path, node in nodes(source, (ast.Compare, ast.Call)):
        match node:
            case ast.Compare(ast.Constant(str()), [ast.In() | ast.NotIn()], [text]):
                pass
            case ast.Compare(text, _, [ast.Constant(str()) | ast.Tuple([ast.Constant(str()), *_])]):
                pass
            case ast.Call(ast.Attribute(text, "startswith" | "endswith")):
                pass
            case _:
                continue
        if re.fullmatch(r".*\.__name__|str\(error\)|note|(self|fit|found|result)\.method", ast.unparse(text)):
            yield path


def classes_that_share_a_name(source):
    names = Counter(node.name.lstrip("_") for _, node in nodes(source, ast.ClassDef))
    return [name for name, count in names.items() if count > 1]


def other_names_for_a_solution(source):
    pattern = r"(Maximum|Peak|Summit|Optimum|Solved)s?$"
    return [node.name for _, node in nodes(source, ast.ClassDef) if re.search(pattern, node.name)]


def patched_privates(source):
    """Only the module of a class, or of a subclass, may set a private attribute of its instances."""
    own = defaultdict(set)
    for path, node in nodes(source, ast.Attribute):
        if getattr(node.value, "id", None) == "self":
            own[path].add(node.attr)
    for path, owner in nodes(source, ast.ClassDef):
        own[path].update(members(owner))
    for path, node in nodes(source, ast.Attribute):
        if isinstance(node.ctx, ast.Store) and is_private(node.attr) and node.attr not in own[path]:
            yield f"{path}: {node.attr}"


def truth_that_forks(source):
    """`__bool__` may refuse with a `TypeError`, as NumPy's arrays do. It may not raise a signal."""
    for path, function in nodes(source, ast.FunctionDef):
        for node in ast.walk(function) if function.name == "__bool__" else ():
            if isinstance(node, ast.Raise) and not ast.unparse(node).startswith("raise TypeError"):
                yield path


def whimsical_names(source):
    pattern = re.compile(
        "glimps|rehears|tamed|_tame|hasty|has_arms|summit|hopeful|hopeless|precarious|teach|taught", re.I
    )
    for path, node in nodes(source, (ast.Name, ast.Attribute, ast.FunctionDef, ast.ClassDef)):
        if pattern.search(
            name := next(getattr(node, field) for field in ("id", "attr", "name") if hasattr(node, field))
        ):
            yield f"{path}: {name}"


def files_of_unnamed_thresholds(source):
    """A formula may compare with a few numbers of its own. Zero, a half, one and two are not thresholds."""

    def has_number(node):
        if isinstance(node, ast.Constant):
            return isinstance(node.value, int | float) and node.value not in (0, 0.5, 1, 2)
        return isinstance(node, ast.BinOp | ast.UnaryOp) and any(map(has_number, ast.iter_child_nodes(node)))

    counts = Counter(
        path
        for path, node in nodes(source, ast.Compare)
        if isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        and any(map(has_number, ast.iter_child_nodes(node)))
    )
    return [path for path, count in counts.items() if count > MOST_UNNAMED_IN_FILE]


BREACHES = [
    (privates_of_other_packages, "fit._solution"),
    (privates_of_other_packages, "getattr(fit, '_solution', None)"),
    (privates_of_other_packages, "from estimand.data.sample import _ends"),
    (questions_about_laziness, "is_lazy(data)"),
    (questions_about_laziness, "matrix.streamed"),
    (imports_that_dodge_a_cycle, "def f(): from estimand.engine.b import Fit"),
    (steering_by_text, "'separation' in str(error)"),
    (steering_by_text, "'moments' in fit.method"),
    (steering_by_text, "type(model).__name__ in ('Weibull', 'Gamma')"),
    (steering_by_text, "note.startswith('The')"),
    (classes_that_share_a_name, "class _Fit: pass"),
    (other_names_for_a_solution, "class Summit: pass"),
    (patched_privates, "fit._solution = None"),
    (truth_that_forks, "def __bool__(self): raise Fork"),
    (whimsical_names, "def _glimpse(): pass"),
    (files_of_unnamed_thresholds, "gain < 3e-4 * n\n" * (MOST_UNNAMED_IN_FILE + 1)),
]
# What still breaks a rule. An entry that is mended must be taken out.
KNOWN = {
    # SciPy keeps the classes of its newer distributions private, and a saved file has only the text of a note.
    steering_by_text: {"families/scipy_family.py", "report/saved/regressions.py"},
}


@pytest.mark.parametrize(("rule", "code"), BREACHES)
def test_a_rule_finds_a_breach(rule, code):
    other = ast.parse("import estimand.tasks.a\nclass Fit: _solution = None")
    assert not list(rule({"tasks/a.py": ast.parse(""), "engine/b.py": other}))
    assert list(rule({"tasks/a.py": ast.parse(code), "engine/b.py": other}))


@pytest.mark.parametrize("rule", dict(BREACHES))
def test_the_source_keeps_a_rule(rule):
    assert set(rule(SOURCE)) == KNOWN.get(rule, set())
