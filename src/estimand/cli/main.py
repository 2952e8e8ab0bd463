"""The estimand command."""

import json
from typing import Annotated

import typer

import estimand as es

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.callback()
def estimand() -> None:
    """Which distribution do these samples follow, with which parameters, and how sure is that?"""


@app.command()
def fit(
    file: str,
    column: Annotated[str | None, typer.Argument()] = None,
    family: str | None = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Rank the families that suit a column, and say whether the best of them fits."""
    import duckdb

    table = {name.lower(): values for name, values in duckdb.read_csv(file).fetchnumpy().items()}
    names = {name.lower(): name for name in es.__all__}
    ranking = es.select(table[(column or next(iter(table))).lower()], family and getattr(es, names[family.lower()]))
    best = ranking.best
    found = {"family": type(best.dist).__name__, "params": best.params, "stderr": best.stderr}
    print(json.dumps(found | {"loglik": best.loglik, "n": best.n}) if as_json else ranking)
