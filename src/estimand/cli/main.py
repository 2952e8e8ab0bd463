"""The estimand command."""

import typer

from estimand.cli.command import command
from estimand.cli.explore import families, study
from estimand.cli.fitting import density, fit, posterior
from estimand.cli.predict import predict, sample
from estimand.cli.regression import krige, regress
from estimand.cli.update import update

app = typer.Typer(
    help="Which distribution do these samples follow, with which parameters, and how sure is that?\n\n"
    "Start with: estimand fit FILE COLUMN",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for function in (fit, posterior, density, regress, krige, study, update, predict, sample, families):
    app.command()(command(function))
