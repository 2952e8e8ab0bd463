"""Parse a formula into its response, terms and offsets. Nothing here evaluates it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from estimand.data.design import MAX_COLUMNS
from estimand.methods.formulas.code import Expression, Masked, expression, find_name, unquoted

# The pairs of terms that one formula may multiply, which take about a second. Many pairs can give the same term.
_MOST_PRODUCTS = 2_000_000


class Parsed(NamedTuple):
    """Each factor is a column's name, or the text of one of the expressions in `code`."""

    response: str | None
    terms: tuple[tuple[str, ...], ...]  # the intercept is the empty term
    offsets: tuple[str, ...]
    code: dict[str, Expression]
    has_dot: bool

    @property
    def covariates(self) -> list[str]:
        """The factors right of the ~."""
        return list(dict.fromkeys(itertools.chain(*self.terms, self.offsets)))

    @property
    def factors(self) -> list[str]:
        return self.covariates if self.response is None else [self.response, *self.covariates]

    def names(self, factor: str) -> tuple[str, ...]:
        """Those that a factor may read as columns."""
        return self.code[factor].names if factor in self.code else (factor,)


class _LimitError(Exception):
    """The formula stands for too many terms."""


class _Operators(DefaultOperatorResolver):
    """formulaic's, but a product drops repeats as it goes and stops at a limit, and a dot stands for `columns`."""

    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__()
        self._columns, self._products, self.met_dot = columns, 0, False

    @property
    def operators(self) -> list[Operator]:
        own: dict[str, Callable[..., Any]] = {
            ":": self._interaction,
            "*": lambda left, right: OrderedSet([*left, *right, *self._interaction(left, right)]),
            "/": self._nested,
            "in": lambda inner, outer: self._nested(outer, inner),
            "**": self._power,
            "^": self._power,
            ".": self._dot,
        }
        return [_with_meaning(op, own[op.symbol]) if op.symbol in own else op for op in super().operators]

    def _dot(self) -> Iterable[Term]:
        self.met_dot = True
        return OrderedSet(Term([Factor(f"`{name}`", eval_method="lookup")]) for name in self._columns)

    def _interaction(self, left: Iterable[Term], right: Iterable[Term]) -> Iterable[Term]:
        lefts, rights = ([(term, frozenset(f.expr for f in term.factors)) for term in side] for side in (left, right))
        self._products += len(lefts) * len(rights)
        found: dict[frozenset[str], Term] = {}
        for (first, own), (second, other) in itertools.product(lefts, rights):
            if (factors := own | other) not in found:
                found[factors] = first * second
            if len(found) > MAX_COLUMNS or self._products > _MOST_PRODUCTS:
                raise _LimitError
        return OrderedSet(found.values())

    def _nested(self, outer: Iterable[Term], inner: Iterable[Term]) -> Iterable[Term]:
        cell = Term(factor for term in outer for factor in term.factors)
        return OrderedSet([*outer, *self._interaction([cell], inner)])

    def _power(self, base: Iterable[Term], exponent: Iterable[Term]) -> Iterable[Term]:
        written = "+".join(map(str, exponent))
        if not written.isdecimal():
            raise SyntaxError("a power of terms must be a whole number; write arithmetic inside I(...)")
        terms = base
        for _ in range(int(written) - 1):
            before, terms = terms, self._interaction(terms, base)
            if list(before) == list(terms):
                break
        return terms


def _with_meaning(operator: Operator, to_terms: Callable[..., Any]) -> Operator:
    grammar = {name: getattr(operator, name) for name in ("arity", "precedence", "associativity", "fixity")}
    return Operator(operator.symbol, to_terms=to_terms, **grammar)


class _Parser(DefaultFormulaParser):
    """Every column's name comes out in backticks, so that a column named 1 is not the intercept."""

    def get_tokens_from_formula(self, formula: str, *, context: MutableMapping[str, Any]) -> Iterator[Token]:
        masked = Masked(formula)
        for token in super().get_tokens_from_formula(masked.text, context=context):
            text = masked.restore(token.token)
            if token.kind is Token.Kind.PYTHON:
                token.token = expression(text).text
            elif token.kind is Token.Kind.NAME and text[0] in "'\"":
                raise SyntaxError(f"{text} is text; put a column's name in `backticks`")
            elif token.kind is Token.Kind.NAME:
                token.token = f"`{unquoted(text)}`"
            yield token


def _is_code(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.PYTHON


def _name(factor: Factor) -> str:
    return factor.expr if _is_code(factor) else unquoted(factor.expr)


def _sides(text: str, operators: _Operators) -> tuple[Sequence[Term], Sequence[Term]]:
    try:
        parsed: Any = formulaic.Formula(_Parser(operators).get_terms(text))
        left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
        if len(right) > MAX_COLUMNS:
            raise _LimitError
    except _LimitError:
        raise ValueError(
            f"the formula {text[:200]!r} expands too far: the limits are {MAX_COLUMNS:,} terms, and "
            f"{_MOST_PRODUCTS:,} products on the way; use a lower power or fewer interactions"
        ) from None
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else Masked(text).restore(str(error).splitlines()[0])
        raise ValueError(f"cannot read the formula {text[:200]!r}: {reason}") from None
    if not isinstance(right, formulaic.SimpleFormula) or not all(isinstance(term, Term) for term in left):
        raise ValueError(f"the formula {text!r} has several parts; `|` is not supported")
    if len(left) > 1 or any(len(term.factors) > 1 for term in left):
        raise ValueError(f"the formula {text!r} needs one response; write arithmetic inside I(...)")
    return left, right


def _parsed(text: str, dot: Sequence[str]) -> Parsed:
    left, right = _sides(text, operators := _Operators(dot))
    terms, offsets = [], list[str]()
    for term in right:
        factors = [factor for factor in term.factors if factor.expr != "1"]
        names = tuple(map(_name, factors))
        if any(factor.eval_method is Factor.EvalMethod.LITERAL for factor in factors):
            raise ValueError(f"the term {':'.join(names)} in {text!r} has a constant; write arithmetic inside I(...)")
        if not any(factor.expr.startswith("offset(") for factor in factors):
            terms.append(names)
        elif len(names) > 1:
            raise ValueError(f"an offset cannot be part of an interaction, as it is in {':'.join(names)}")
        else:
            offsets += names
    code = {f.expr: expression(f.expr) for term in (*left, *right) for f in term.factors if _is_code(f)}
    response = _name(left[0].factors[0]) if len(left) else None
    return Parsed(response, tuple(terms), tuple(offsets), code, operators.met_dot)


@functools.lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...] | None = None) -> Parsed:
    """A dot stands for the `columns` that the response does not read. Without them it is a column named "."."""
    if columns is None:
        return _parsed(text, ["."])
    if not (parsed := parse(text)).has_dot:
        return parsed
    read = () if parsed.response is None else parsed.names(parsed.response)
    taken = {find_name(name, columns) for name in read}
    return _parsed(text, [name for name in columns if name not in taken])
