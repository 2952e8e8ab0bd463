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
from estimand.methods.formulas.penalised import RandomTerm, SmoothTerm, separate

# The pairs of terms that one formula may multiply, which take about a second. Many pairs can give the same term.
_MOST_PRODUCTS = 2_000_000


class Parsed(NamedTuple):
    """Each factor is a column's name, or the text of one of the expressions in `code`."""

    response: str | None
    terms: tuple[tuple[str, ...], ...]  # the intercept is the empty term
    offsets: tuple[str, ...]
    code: dict[str, Expression]
    has_dot: bool
    random: tuple[RandomTerm, ...] = ()
    smooths: tuple[SmoothTerm, ...] = ()

    @property
    def in_columns(self) -> list[str]:
        """The factors that the columns of any kind of term are made from."""
        slopes = (term for random in self.random for term in random.terms)
        inputs = (filter(None, (*smooth.inputs, smooth.by)) for smooth in self.smooths)
        return list(dict.fromkeys(itertools.chain(*self.terms, *slopes, *inputs)))

    @property
    def grouping_factors(self) -> list[str]:
        return list(dict.fromkeys(factor for random in self.random for factor in random.factors))

    @property
    def covariates(self) -> list[str]:
        """The factors right of the ~."""
        return list(dict.fromkeys(itertools.chain(self.in_columns, self.grouping_factors, self.offsets)))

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
        raise ValueError(f"the formula {text!r} has several parts; add a random effect in brackets, as in + (1 | g)")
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


def _with_penalised(text: str, dot: Sequence[str], has_smooths: bool) -> Parsed:
    def unreadable(reason: str) -> ValueError:
        return ValueError(f"cannot read the formula {text[:200]!r}: {reason}")

    def terms_of(part: str) -> tuple[tuple[str, ...], ...]:
        own = _with_penalised(f"~ {part}", (), has_smooths)
        if own.offsets or own.has_dot or own.random or own.smooths or not own.terms:
            raise unreadable(f"a random effect or a smooth takes columns and expressions, not {part}")
        code.update(own.code)
        return own.terms

    def factor_of(part: str) -> str:
        return terms_of(part)[-1][0]

    try:
        fixed, bars, written = separate(text, has_smooths)
    except SyntaxError as error:
        raise unreadable(error.msg) from None
    parsed = _parsed(fixed, dot)
    code, random = dict(parsed.code), list[RandomTerm]()
    for bar in bars:
        if not (groupings := list(filter(None, terms_of(bar.right)))):
            raise unreadable(f"a random effect needs a factor right of its bar, not {bar.right}")
        random += [RandomTerm(factors, terms_of(bar.left), bar.correlated) for factors in groupings]
    smooths = [
        own._replace(inputs=tuple(map(factor_of, own.inputs)), by=own.by and factor_of(own.by)) for own in written
    ]
    names = [own.name for own in smooths]
    smooths = [own._replace(is_named_by_period=names.count(own.name) > 1) for own in smooths]
    if len({smooth.name for smooth in smooths}) < len(smooths):
        raise unreadable("it has the same smooth twice")
    return parsed._replace(code=code, random=tuple(dict.fromkeys(random)), smooths=tuple(smooths))


@functools.lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...] | None = None, has_smooths: bool = True) -> Parsed:
    """A dot stands for the `columns` that are neither the response's nor a grouping's. Without them it is a column
    named ".". Without `has_smooths`, `s` is a function of the caller's own."""
    if columns is None:
        return _with_penalised(text, ["."], has_smooths)
    if not (parsed := parse(text, None, has_smooths)).has_dot:
        return parsed
    read = filter(None, [parsed.response, *parsed.grouping_factors])
    taken = {find_name(name, columns) for factor in read for name in parsed.names(factor)}
    return _with_penalised(text, [name for name in columns if name not in taken], has_smooths)
