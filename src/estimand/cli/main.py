"""The estimand command."""

from typing import Any

import click

from estimand.cli.command import command
from estimand.cli.explore import families, study
from estimand.cli.fitting import density, fit
from estimand.cli.krige import krige
from estimand.cli.posterior import posterior
from estimand.cli.predict import predict, sample
from estimand.cli.regression import regress
from estimand.cli.update import update

_COMMANDS: list[Any] = [fit, posterior, density, regress, krige, study, update, predict, sample, families]

app = click.Group(
    "estimand",
    list(map(command, _COMMANDS)),
    help="Which distribution do these samples follow, with which parameters, and how sure is that?\n\n"
    "Start with: estimand fit FILE COLUMN",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
