"""The krige command."""

from typing import Annotated, Any, cast

import estimand as es
from estimand.cli import models
from estimand.cli.command import argument, option
from estimand.cli.inputs import By, File, ReadOptions, keys
from estimand.cli.outputs import GroupedOutput
from estimand.cli.questions import Questions
from estimand.cli.regression import Precision, formula_frame


def krige(
    file: File,
    formula: Annotated[str, argument("FORMULA", "The response, or a formula such as 'log(zinc) ~ dist'.")],
    coords: Annotated[list[str], option("COLUMNS", "The coordinates, as in x,y.")],
    family: Annotated[str | None, option("MODEL", "The response's family, as in poisson. By default, normal.")] = None,
    link: Annotated[str | None, option("NAME", "The family's link, as in probit.")] = None,
    offset: Annotated[str | None, option("COLUMN", "A known part of the linear predictor.")] = None,
    trials: Annotated[str | None, option("COLUMN", "The total for each Binomial count.")] = None,
    distance: Annotated[
        str | None, option("earth|plane", "By default, earth for columns named as longitude and latitude.")
    ] = None,
    kernel: Annotated[
        str | None, option("MODEL", "As in rbf, or 'Matern52(lengthscale=2) + Linear'. By default, Matern32.")
    ] = None,
    noise_variance: Annotated[str | None, option("X|COLUMN", "Hold the noise; 0 interpolates.")] = None,
    precision_weights: Precision = None,
    reml: Annotated[bool, option(None, "Use the restricted likelihood.")] = False,
    neighbours: Annotated[int | None, option("K", "Use Vecchia's approximation with K neighbours.")] = None,
    level: Annotated[float | None, option("P", "Of the intervals. By default, 0.95.")] = None,
    by: By = None,
    *,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Fit a Gaussian process over space or time.

    Examples:
      estimand krige examples/faithful.csv waiting --coords eruptions --save curve.json
      estimand krige examples/faithful.csv 'waiting ~ eruptions' --coords eruptions --kernel rbf --reml
      estimand krige examples/faithful.csv waiting --coords eruptions --family gamma
    """
    output.check(file, has_groups=by)
    questions, covariance = Questions(level=level), kernel and models.parse(kernel, kernels=True)
    with reading.table(file, coords[0].split(",")) as table:
        if "~" not in formula:
            formula = f"`{formula}` ~ 1" if table.matches(formula) else f"{formula} ~ 1"
        axes = [name.strip() for text in coords for name in ([text] if table.matches(text) else text.split(","))]
        noise_column = noise_variance if noise_variance and table.matches(noise_variance) else None
        found = es.krige(
            formula,
            formula_frame(table, [formula], [*axes, noise_column, precision_weights, offset, trials]),
            coords=axes,
            family=models.model(family) if family else None,
            link=link and link.lower(),
            offset=offset,
            trials=trials,
            distance=cast(Any, distance and distance.lower()),
            kernel=covariance or None,
            noise_variance=noise_column or (models.parse(noise_variance) if noise_variance else None),
            method="reml" if reml else "ml",
            neighbours=neighbours,
            precision_weights=precision_weights,
            by=keys(table, by),
        )
        output.show(found, questions, table, formula=formula, coords=axes)
