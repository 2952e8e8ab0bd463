"""Models as text. What the user writes is parsed, and never evaluated."""

import ast
import difflib
import importlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import estimand as es
from estimand.families.base import Distribution
from estimand.families.multivariate.columns import ByColumn, is_by_column
from estimand.families.wrapper import Wrapper

_OTHER_NAMES = {
    "gaussian": "Normal",
    "norm": "Normal",
    "t": "StudentT",
    "student": "StudentT",
    "lognorm": "LogNormal",
    "expon": "Exponential",
    "fisk": "LogLogistic",
    "negbin": "NegativeBinomial",
    "gpd": "GeneralizedPareto",
    **dict.fromkeys(("kaplanmeier", "turnbull", "ecdf"), "Empirical"),
}
# Names from other fields and tools, whose parameters differ from those of the model that is suggested.
_NEAREST = {
    "Gamma": ("erlang", "chi2", "chisquare", "chisquared"),
    "Weibull": ("rayleigh", "weibullmin", "weibull2p"),
    "Shifted(Weibull)": ("weibull3", "weibull3p"),
    "GEV": ("frechet", "genextreme", "extremevalue"),
    "NegativeBinomial": ("nbinom", "pascal", "polya"),
    "InverseGaussian": ("wald", "invgauss"),
    "GeneralizedPareto": ("genpareto",),
    "Pareto": ("powerlaw",),
    "GeneralizedGamma": ("gengamma", "stacy"),
    "PearsonIII": ("pearson3",),
    "Triangular": ("triang", "triangle"),
    "Zipf": ("zeta",),
    "Truncated(Normal, low=0)": ("halfnormal", "halfnorm", "truncnorm", "truncatednormal"),
    "Log(PearsonIII)": ("logpearson", "logpearson3", "logpearsoniii", "lp3"),
    "ZeroInflated(Poisson)": ("zip", "zeroinflatedpoisson"),
    "ZeroInflated(NegativeBinomial)": ("zinb", "zeroinflatednegativebinomial"),
}
# Besides the distributions, these may be called.
_BUILDERS = ("Mixture", "Compound", "from_range")
_CONSTANTS = {"inf": math.inf, "pi": math.pi, "true": True, "false": False, "none": None}
_MOST_IN_RANGE = 10_000


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def is_wrapper(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, Wrapper)


def is_family(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, Distribution) and (bool(found.declared) or is_wrapper(found))


def builder(name: str, kernels: bool) -> Any:
    if kernels:
        module = importlib.import_module("estimand.methods.kriging.kernels")
        for own, found in vars(module).items():
            if _key(own) == _key(name) and isinstance(found, type) and issubclass(found, module.Basic):
                return found
    names = {_key(own): own for own in dir(es) if own[0].isupper() or own in _BUILDERS} | _OTHER_NAMES
    own = names.get(_key(name), "")
    if own in _BUILDERS or (own and is_family(getattr(es, own))):
        return getattr(es, own)
    nearest = None if kernels else _nearest(_key(name), names)
    hint = f"did you mean {nearest}?" if nearest else "`estimand families` lists them"
    raise ValueError(f"there is no {'kernel' if kernels else 'family'} named {name!r}; {hint}")


def _nearest(key: str, names: Mapping[str, str]) -> str | None:
    """In meaning, or else in spelling. Only close names are looked at, since importing them all takes seconds."""
    related = {other: own for own, others in _NEAREST.items() for other in others}
    for close in difflib.get_close_matches(key, [*names, *related], n=len(names)):
        if close in related or names[close] in _BUILDERS or is_family(getattr(es, names[close])):
            return related.get(close) or names[close]
    return None


def _value(node: ast.expr, kernels: bool) -> Any:
    match node:
        case ast.Constant(str(text)) if text.lstrip().startswith("~"):
            from estimand.methods.formulas.safe import check_formula

            check_formula(text)
            return text
        case ast.Constant(int() | float() | str() | None as constant):
            return constant
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return (-1 if isinstance(sign, ast.USub) else 1) * _number(operand)
        case ast.BinOp(left, ast.Div(), right) if _number(right):
            return _number(left) / _number(right)
        case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right) if kernels:
            first, second = _value(left, True), _value(right, True)
            if isinstance(first, es.kernels.Kernel) and isinstance(second, es.kernels.Kernel):
                return first + second if isinstance(operator, ast.Add) else first * second
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, kernels) for item in items]
        case ast.Dict(keys, items):
            return {_column(key): _value(item, kernels) for key, item in zip(keys, items, strict=True)}
        case ast.Name(name) if name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        case ast.Name(name) if name.lower() == "mixture":
            raise ValueError("give --family the component and --mixture the number, or write Mixture(Normal, k=2)")
        case ast.Name(name) | ast.Attribute(ast.Name("es"), name):
            if is_wrapper(found := builder(name, kernels)):
                raise ValueError(f"{found.__name__} is made from other families; `estimand families` shows how")
            return found()
        case ast.Call(ast.Name("range"), items, []):
            return range(*(_number(item) for item in items))[:_MOST_IN_RANGE]
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("es"), name), items, named) if all(k.arg for k in named):
            keywords = {str(keyword.arg).lower(): _value(keyword.value, kernels) for keyword in named}
            return builder(name, kernels)(*(_value(item, kernels) for item in items), **keywords)
    raise ValueError(
        f"cannot read {ast.unparse(node)[:80]}; write numbers and families, as in Gamma(shape=2, rate=1/3)"
    )


def _column(node: ast.expr | None) -> str:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
    raise ValueError("name each column, as in Copula({cost: Gamma, 'length of stay': Weibull})")


def _number(node: ast.expr) -> Any:
    if not isinstance(found := _value(node, False), int | float):
        raise ValueError(f"{ast.unparse(node)[:80]} is not a number")
    return found


def parse(text: str, kernels: bool = False) -> Any:
    """A number, a list, or a model such as `gamma(shape=2, rate=Gamma(1, 1))`."""
    text = text.strip()
    if re.fullmatch(r"[A-Za-z]\w*([- ][A-Za-z]\w*)+", text):
        text = _key(text)
    try:
        return _value(ast.parse(text, mode="eval").body, kernels)
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError(f"cannot read {text[:80]!r}; write it as in Gamma(shape=2, rate=0.5)") from None


def picture(text: str | None) -> tuple[str | None, dict[str, Any]]:
    """Its kind and its options, from text such as `curve(x=temp, quantiles=[0.1, 0.5])`. A bare word is text."""
    kind, bracket, rest = (text or "").partition("(")
    try:
        call: Any = ast.parse(f"picture({rest}" if bracket else "picture()", mode="eval").body
        if call.args or not all(own.arg not in (None, "ax") for own in call.keywords):
            raise ValueError
        options = {own.arg: ast.literal_eval(_WordsAsText().visit(own.value)) for own in call.keywords}
    except (SyntaxError, ValueError, AttributeError, RecursionError):
        raise ValueError(f"cannot read --picture {text!r:.80}; write it as in 'curve(x=temp, level=0.9)'") from None
    return kind.strip().lower().replace("-", "_") or None, options


class _WordsAsText(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_CONSTANTS.get(node.id.lower(), node.id))


def _assignment(text: str) -> tuple[str, str] | None:
    """A name may have brackets of its own, as sd(Intercept | shop) has."""
    depths = itertools.accumulate((letter in "([") - (letter in ")]") for letter in text)
    splits = (place for place, depth in enumerate(depths) if text[place] == "=" and not depth)
    return next(((text[:place].strip(), text[place + 1 :]) for place in splits), None)


def assignments(texts: Iterable[str], option: str) -> dict[str, Any]:
    """From options such as `shape=2`."""
    found = {}
    for text in texts:
        if not (pair := _assignment(text)):
            raise ValueError(f"write {option} as NAME=VALUE, not {text!r}")
        if pair[0] in found:
            raise ValueError(f"{option} gives {pair[0]} twice")
        found[pair[0]] = parse(pair[1])
    return found


def split_priors(texts: list[str] | None) -> tuple[dict[str, Any], Any]:
    """Those of the form NAME=MODEL, and the one for all other parameters."""
    named = assignments(filter(_assignment, texts or ()), "--prior")
    if not (others := list(itertools.filterfalse(_assignment, texts or ()))):
        return named, None
    if len(others) > 1:
        raise ValueError("only one --prior can go without a NAME=")
    return named, others[0].lower() if others[0].lower() in ("weak", "flat", "jeffreys") else parse(others[0])


def with_trials(model: Any, table: Any, trials: str | None) -> Any:
    if trials is None:
        return model
    return with_values(model, {"n": int(trials) if trials.isdecimal() else table.numbers(trials)})


def with_values(model: Any, values: Mapping[str, Any]) -> Any:
    """With more parameters held or given priors, in any of the family's spellings."""
    if not values:
        return model
    if hasattr(model, "components"):
        raise ValueError("for a mixture, give --family its component and --mixture the number, or write values inside")
    if isinstance(model, ByColumn):
        return model.replace(**values)
    given = {name: value for name, value in model.given.items() if value is not None}
    for name in given.keys() & values.keys() - set(model.setting_names):
        raise ValueError(f"{type(model).__name__}'s {name} is given twice")
    return type(model)(**given | {name.lower(): value for name, value in values.items()})


def _with_causes(text: str, table: Any) -> Any:
    """From `Minimum({wear: Weibull, shock: Exponential}, cause=COLUMN)`, whose keys are that column's labels."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError):
        tree = None
    match tree:
        case ast.Call(ast.Name(name), [ast.Dict(keys, modes)], [ast.keyword("cause", column)]) if table is not None:
            labels = [str(key.value) if isinstance(key, ast.Constant) else _column(key) for key in keys]
            causes = [label if label is None else str(label) for label in table.labels(_column(column))]
        case _:
            raise ValueError("known causes are for fit, as in 'Minimum({wear: Weibull, shock: Gamma}, cause=COLUMN)'")
    places = {label: index for index, label in enumerate(labels)} | {None: math.nan}
    if others := [label for label in causes if label not in places]:
        raise ValueError(f"the cause {others[0]!r} has no model; leave the cause of a censored row blank, or --missing")
    return builder(name, False)([_value(own, False) for own in modes], cause=[places[label] for label in causes])


def model(text: str, hold: list[str] | None = None, priors: Mapping[str, Any] | None = None, table: Any = None) -> Any:
    has_causes = re.fullmatch(r"\s*minimum\(.*\bcause\s*=.*", text, re.IGNORECASE | re.DOTALL)
    if not isinstance(found := _with_causes(text, table) if has_causes else parse(text), Distribution):
        raise ValueError(f"{text!r} is not a family; `estimand families` lists them")
    held, priors = assignments(hold or (), "--hold"), dict(priors or {})
    for name, value in (held | priors).items():
        if isinstance(value, Distribution) != (name in priors) or (name in held and name in priors):
            raise ValueError(f"give {name} either a number with --hold, or a distribution with --prior")
    return with_values(found, held | priors)


def column_models(texts: Iterable[str]) -> list[Any]:
    """Those that have a model for each column, or their components."""
    parsed = (parse(text) for text in texts if re.search("independent|copula", text, re.IGNORECASE))
    return [getattr(own, "components", [own])[0] for own in parsed if is_by_column(own)]


def wants_labels(texts: list[str]) -> bool:
    named = (parse(text) for text in texts if "categorical" in text.lower())
    return any(isinstance(own, es.Categorical) for own in named) or bool(column_models(texts))


def family_named(text: str) -> Any:
    """The class of a model, or a wrapper by itself."""
    return found if text.isidentifier() and is_wrapper(found := builder(text, False)) else type(model(text))


def on_circle(found: Any, period: float) -> Any:
    if hasattr(found, "components"):
        parts = [on_circle(part, period) for part in found.components]
        return found.replace(components=parts[0], k=found.k) if len(parts) == 1 else found.replace(components=parts)
    if "period" not in found.setting_names:
        raise ValueError(f"{type(found).__name__} is not for a circle; use VonMises, or --period 0 for plain numbers")
    return found.replace(period=period)


def whole_numbers(text: str, option: str) -> list[range]:
    """From text such as `3,7-9`."""
    spans = [re.fullmatch(r"\s*(\d{1,10})\s*(?:(?:-|\.\.)\s*(\d{1,10})\s*)?", part) for part in text.split(",")]
    found = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(found) < len(spans) or not all(span and span.start for span in found):
        raise ValueError(f"{option} takes whole numbers from 1, such as 2 or 1-4, not {text!r}")
    return found


def python_call(value: Any) -> str:
    """The Python that rebuilds a distribution exactly."""
    if isinstance(value, Distribution):
        if hasattr(value, "components"):
            return f"es.Mixture({python_call(list(value.components))}, weights={python_call(value.params['weights'])})"
        if isinstance(value, ByColumn):
            stated = ((name, own) for name, own in value.arguments.items() if own is not None and np.size(own))
            return f"es.{type(value).__name__}({', '.join(f'{name}={python_call(own)}' for name, own in stated)})"
        if isinstance(value, Wrapper):
            own = (f"{name}={python_call(part)}" for name, part in value.own.items() if not np.ndim(part))
            return f"es.{value.wrapper.__name__}({', '.join([value.written_parts(python_call), *own])})"
        # A value that was given for each row, such as a number of trials, belongs to the data.
        is_batch = bool(getattr(value, "batch_shape", None))
        by_row = [name for name, part in value.params.items() if np.ndim(part) and is_batch]
        given = {name: part for name, part in value.params.items() if part is not None and name not in by_row}
        named = (f"{name}={python_call(part)}" for name, part in given.items())
        return f"es.{type(value).__name__}({', '.join(named)})"
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {python_call(own)}' for name, own in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(python_call, value))}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
