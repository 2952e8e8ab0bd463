"""The regress command, and what it shares with others that take a formula."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import estimand as es
from estimand.cli import curves, models
from estimand.cli.applied import formula_uses
from estimand.cli.command import argument, option
from estimand.cli.inputs import By, File, Hold, Limits, ReadOptions, WeightKind, Weights, keys, weights_of_kind
from estimand.cli.nested import nested_test
from estimand.cli.outputs import GroupedOutput
from estimand.cli.questions import QuestionsAt
from estimand.data.files.table import FileTable

Formula = Annotated[
    str, argument("FORMULA", "As in 'y ~ x + C(group)' or 'y ~ logistic(x)'. Odd names go in `backticks`.")
]
Precision = Annotated[str | None, option("COLUMN", "What each row's variance is divided by.")]


def links(texts: list[str] | None) -> Any:
    """One for the main parameter, or some by the names of theirs."""
    pairs = [text.lower().rpartition("=") for text in texts or ()]
    if not any(name for name, _, _ in pairs) and len(pairs) <= 1:
        return pairs[0][2] if pairs else None
    if not all(name for name, _, _ in pairs):
        raise ValueError("with several links, give each its parameter, as in --link mean=log --link sd=identity")
    return {name.strip(): link.strip() for name, _, link in pairs}


def formula_frame(table: FileTable, formulas: Iterable[str], numbers: Iterable[str | None]) -> dict[str, Any]:
    """The columns that the formulas read, under the names that they use. Other columns may be as dirty as they like."""
    frame = {}
    for uses in (formula_uses(formula, table.names) for formula in formulas):
        for name in uses.columns:
            if name != "pi" or table.matches(name):
                frame[name] = table.categories(name) if name in uses.categories else table.column(name).values
    return frame | {name: table.numbers(name) for name in numbers if name}


def regress(
    file: File,
    formula: Formula,
    family: Annotated[str, option("MODEL", "The response's family. By default, normal.")] = "Normal",
    link: Annotated[
        list[str] | None, option("NAME", "identity, log, inverse, 1/mu^2, logit, probit, cloglog or cauchit; sd=log.")
    ] = None,
    hold: Hold = None,
    start: Annotated[list[str] | None, option("NAME=X,...", "First guesses, which make the formula a curve.")] = None,
    prior: Annotated[
        list[str] | None, option("PRIOR", "On every slope, as in 'Normal(0, 1)'; TERM=MODEL; or jeffreys.")
    ] = None,
    method: Annotated[str | None, option("reml|ml", "For random effects and smooths. By default, reml.")] = None,
    weights: Weights = None,
    weight_kind: WeightKind = None,
    precision_weights: Precision = None,
    offset: Annotated[str | None, option("COLUMN", "A known part of the linear predictor.")] = None,
    trials: Annotated[str | None, option("COLUMN", "The total for each Binomial count.")] = None,
    robust: Annotated[bool, option(None, "Sandwich standard errors.")] = False,
    hc: Annotated[int | None, option("0|1|2|3", "Sandwich standard errors of this kind, HC0 to HC3.")] = None,
    cluster: Annotated[str | None, option("COLUMN", "Standard errors that allow for these clusters.")] = None,
    gof: Annotated[bool, option(None, "Test the family, by refitting simulated responses.")] = False,
    by: By = None,
    *,
    questions: QuestionsAt,
    limits: Limits,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Fit a regression: let a family's mean follow other columns.

    Examples:
      estimand regress examples/faithful.csv 'waiting ~ eruptions' --save waiting.json
      estimand regress examples/shop.csv 'spent ~ log(items) + till' --family gamma --link log
      estimand regress examples/shop.csv 'log(spent) ~ s(items) + (1 | till)' --method ml
      estimand regress examples/faithful.csv 'waiting ~ logistic(eruptions)' --at eruptions=3 --quantile 0.9
      estimand regress examples/shop.csv 'spent ~ a * items^b' --start a=5,b=1 --family gamma --against b=1
    """
    output.check(file, has_groups=by)
    named, common = models.split_priors(prior)
    if named and common is not None:
        raise ValueError("give --prior either once for every slope, or as TERM=MODEL for each")
    if gof and by:
        raise ValueError("--gof is for one regression, so leave out --by")

    def fitted(table: FileTable, formula: str, family: str, hold: list[str], start: list[str]) -> Any:
        options = {"prior": named or common, "by": keys(table, by)}
        options |= limits.options(table)
        by_row = {"weights": weights, "precision_weights": precision_weights, "trials": trials}
        if start or curves.is_named_curve(formula):
            if link or offset or method:
                raise ValueError("--link, --offset and --method are for a formula of terms, and not for a curve")
            options |= {name: column and table.numbers(column) for name, column in by_row.items()}
            options["weights"] = weights_of_kind(options["weights"], weight_kind)
            values = curves.numbers_by_name(start, "--start"), curves.numbers_by_name(hold, "--hold")
            frame = formula_frame(table, [curves.response_of(formula)], [])
            return curves.fitted_curve(table, formula, frame, *values, family=models.model(family), **options)
        model = models.model(family, hold)
        frame = formula_frame(table, [formula, *model.formulas.values()], [*by_row.values(), offset])
        if cluster and cluster not in frame:
            frame[cluster] = table.labels(cluster)
        options |= by_row | {"weights": weights_of_kind(weights, weight_kind), "offset": offset}
        return es.regress(formula, frame, model, link=links(link), method=method and method.lower(), **options)

    is_curve = bool(start) or curves.is_named_curve(formula)
    with reading.table(file, formula_uses(curves.response_of(formula) if is_curve else formula).columns[:1]) as table:
        found, tests = fitted(table, formula, family, hold or [], start or []), dict[str, Any]()
        if other := questions.against:
            if robust or cluster or hc is not None:
                raise ValueError("--against compares likelihoods, so it takes no sandwich errors")
            # It differs from the model in its formula, in its family, or in a value that it holds.
            if re.match(r"[^(]*=", other) and "~" not in other:
                rival = fitted(table, formula, family, [*(hold or []), other], curves.without(start or [], other))
            elif "~" in re.sub("\"[^\"]*\"|'[^']*'", "", other):
                rival = fitted(table, other, family, hold or [], curves.used_in(start or [], other))
            else:
                rival = fitted(table, formula, other, (hold or []) * is_curve, start or [])
            tests |= nested_test(found, rival, other)
        if gof:
            tests["Could the response follow this family?"] = found.gof()
        if robust or cluster or hc is not None:
            clusters = table.labels(cluster) if cluster and is_curve else cluster
            found = found.robust(None if hc is None else f"HC{hc}", cluster=clusters)
        output.show(found, questions, table, None, tests, family=type(models.model(family)).__name__, formula=formula)
