"""The Python inside a formula, such as log(`floor m²`), as a syntax tree whose names are spelt as they were typed."""

import ast
import copy
import functools
import keyword
import re
import unicodedata
from collections.abc import Collection, Hashable
from types import CodeType

import numpy as np

# The name through which compiled code makes every call: `CALL(text of the call, function, *arguments)`.
CALL = "<call>"

_WORD = r"(?:\w|[^\x00-\x7f\s])+"
_PIECE = re.compile(rf"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|{_WORD}""", re.DOTALL)
_EXPRESSION_KEYWORDS = {"and", "or", "not", "in", "is", "if", "else", "for", "lambda", "None", "True", "False"}
# An expression has no use for these, so `yield` and `class` can be columns.
_STATEMENT_KEYWORDS = frozenset(keyword.kwlist) - _EXPRESSION_KEYWORDS
# Of NumPy's, besides its ufuncs.
_ELEMENTWISE = {"where", "clip", "round", "pi", "inf", "nan"}


class Masked:
    """Text in which plain identifiers stand for whatever is quoted, and for words that Python would misread.

    Python refuses `m²`, and turns `µg` into another name. formulaic's tokenizer misreads brackets within quotes.
    """

    def __init__(self, text: str) -> None:
        self._prefix = "_name"
        while self._prefix in text:
            self._prefix += "x"
        self._pieces: list[str] = []
        self.text = _PIECE.sub(self._mask, text)

    def _mask(self, found: re.Match[str]) -> str:
        piece = found[0]
        if piece[0] not in "`'\"" and piece.isascii() and piece not in _STATEMENT_KEYWORDS:
            return piece
        self._pieces.append(piece)
        return f"{self._prefix}{len(self._pieces) - 1}_"

    def restore(self, text: str) -> str:
        return re.sub(rf"{self._prefix}(\d+)_", lambda found: self._pieces[int(found[1])], text)


class _MaskedNames(Masked):
    """Strings are left for Python to read."""

    def _mask(self, found: re.Match[str]) -> str:
        return found[0] if found[0][0] in "'\"" else super()._mask(found)


def unquoted(name: str) -> str:
    return name[1:-1] if name.startswith("`") else name


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def find_name(name: str, names: Collection[Hashable]) -> Hashable | None:
    """The one of `names` that is written so. Keyboards differ on µ and é, and a frame may number its columns."""
    if name in names:
        return name
    if name.isdecimal():
        return next((other for other in names if str(other) == name), None)
    if (wanted := _normalised(name)).isascii():  # x² is not x2
        return None
    alike = [other for other in names if _normalised(str(other)) == wanted]
    return alike[0] if len(alike) == 1 else None


def call_text(call: ast.Call) -> str:
    """What a transform's state is kept under. It is the same with or without backticks that are not needed."""
    call = copy.deepcopy(call)
    for node in ast.walk(call):
        if isinstance(node, ast.Name):
            name = unquoted(node.id)
            node.id = name if name.isidentifier() else f"`{name}`"
    return ast.unparse(call)


def quoted_column(node: ast.AST) -> str | None:
    """The name in `Q("a name")`."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


def bare_column(node: ast.AST) -> str | None:
    """The name, if the code is nothing but one."""
    return unquoted(node.id) if isinstance(node, ast.Name) else quoted_column(node)


class _ThroughCall(ast.NodeTransformer):
    """A function is looked up as `name()`, apart from any column of the same name, as in `C(C)`."""

    def __init__(self, functions: Collection[str]) -> None:
        self._functions = functions

    def visit_Call(self, node: ast.Call) -> ast.Call:
        text = ast.Constant(call_text(node))
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in self._functions:
            node.func.id += "()"
        return ast.Call(ast.Name(CALL, ast.Load()), [text, node.func, *node.args], node.keywords)


class Expression:
    """One factor's code. Its `tree` is shared, and must not be changed.

    Attributes:
        text: In a standard spacing, which names the factor.
        variables: The names that it reads, with their backticks.
        functions: The names that it calls.
        categories: The names that it gives to `C`.
    """

    def __init__(self, text: str) -> None:
        masked = _MaskedNames(text)
        self.tree = ast.parse(masked.text.strip(), mode="eval").body
        nodes = list(ast.walk(self.tree))
        for node in nodes:
            if isinstance(node, ast.Name):
                node.id = masked.restore(node.id)
            elif isinstance(node, ast.Attribute):
                node.attr = _normalised(masked.restore(node.attr))
            elif isinstance(node, ast.keyword | ast.arg) and node.arg:
                node.arg = _normalised(masked.restore(node.arg))
        self.text = ast.unparse(self.tree)
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        declared = (call.args[0] for call in self.calls if call.args and getattr(call.func, "id", None) == "C")
        self.categories = tuple(filter(None, map(bare_column, declared)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        callees = {call.func for call in self.calls}
        self.functions = frozenset(node.id for node in names if node in callees) - local
        self.variables = tuple(dict.fromkeys(n.id for n in names if n not in callees and n.id not in local))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """Those that may be columns."""
        quoted = [name for name in map(quoted_column, self.calls) if name is not None]
        return tuple(dict.fromkeys([*map(unquoted, self.variables), *quoted]))

    @functools.cached_property
    def methods(self) -> frozenset[str]:
        """What it calls after a dot, as `isnan` in `np.isnan(x)`."""
        return frozenset(call.func.attr for call in self.calls if isinstance(call.func, ast.Attribute))

    @functools.cached_property
    def compiled(self) -> CodeType:
        tree = ast.Expression(_ThroughCall(self.functions).visit(copy.deepcopy(self.tree)))
        return compile(ast.fix_missing_locations(tree), "<formula>", "eval")

    @functools.cached_property
    def is_arithmetic(self) -> bool:
        """Whether it is elementwise if its `functions` are. It has no index, method or matrix product."""
        return all(map(_is_elementwise, ast.walk(self.tree)))


def _is_elementwise(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(ast.Name("np"), name):
            function = vars(np).get(name)
            return name in _ELEMENTWISE or (isinstance(function, np.ufunc) and function.signature is None)
        case ast.Attribute(ast.Name("contr" | "Censored")) | ast.Attribute(_, "isin"):
            return True
        case ast.MatMult() | ast.In() | ast.NotIn():
            return False
        case ast.Name() | ast.Constant() | ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Call():
            return True
        case ast.List(items) | ast.Tuple(items):
            return not any(isinstance(part, ast.Name) for item in items for part in ast.walk(item))
    return not isinstance(node, ast.expr)


expression = functools.lru_cache(maxsize=1024)(Expression)
