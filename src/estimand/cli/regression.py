"""The regress command, and what it shares with others that take a formula."""

from collections.abc import Iterable
from typing import Annotated, Any

import estimand as es
from estimand.cli import models
from estimand.cli.command import argument, option
from estimand.cli.fitting import split_priors
from estimand.cli.inputs import By, File, Hold, Limits, ReadOptions, WeightKind, Weights, keys, weights_of_kind
from estimand.cli.outputs import GroupedOutput
from estimand.data.files.table import FileTable

Formula = Annotated[str, argument("FORMULA", "As in 'y ~ x + C(group)'. Put odd names in `backticks`.")]
Precision = Annotated[str | None, option("COLUMN", "What each row's variance is divided by.")]


def formula_uses(formula: str, columns: Iterable[str] = ()) -> Any:
    from estimand.methods.formulas.safe import check_formula  # which brings formulaic and pandas

    return check_formula(formula, columns)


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
        str | None, option("NAME", "identity, log, inverse, 1/mu^2, logit, probit, cloglog or cauchit.")
    ] = None,
    hold: Hold = None,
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
    by: By = None,
    *,
    limits: Limits,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Fit a regression: let a family's mean follow other columns.

    Examples:
      estimand regress examples/faithful.csv 'waiting ~ eruptions' --save waiting.json
      estimand regress examples/shop.csv 'spent ~ log(items) + till' --family gamma --link log
      estimand regress examples/shop.csv 'log(spent) ~ s(items) + (1 | till)' --method ml
    """
    output.check(file, has_groups=by)
    model, (named, common) = models.model(family, hold or []), split_priors(prior or [])
    if named and common is not None:
        raise ValueError("give --prior either once for every slope, or as TERM=MODEL for each")
    with reading.table(file, formula_uses(formula).columns[:1]) as table:
        frame = formula_frame(table, [formula, *model.formulas.values()], [weights, precision_weights, offset, trials])
        if cluster and cluster not in frame:
            frame[cluster] = table.labels(cluster)
        found = es.regress(
            formula,
            frame,
            model,
            link=link and link.lower(),
            weights=weights_of_kind(weights, weight_kind),
            precision_weights=precision_weights,
            offset=offset,
            trials=trials,
            prior=models.assignments(named, "--prior") or common,
            method=method and method.lower(),
            by=keys(table, by),
            **limits.options(table),
        )
        if robust or cluster or hc is not None:
            found = found.robust(None if hc is None else f"HC{hc}", cluster=cluster)
        output.show(found, source=table, family=type(model).__name__, formula=formula)
