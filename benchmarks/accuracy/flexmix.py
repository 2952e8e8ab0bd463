"""R's flexmix on a table. `Rscript` is found on the path, or named by the variable RSCRIPT."""

import os
import subprocess
import tempfile
from pathlib import Path

import estimand as es

_SCRIPT = """
suppressMessages(library(flexmix)); set.seed(1); d <- read.csv("{path}")
fit <- function(f, ...) f({formula}, data = d, model = FLXMRglm(family = "{family}"), concomitant = {weights}, ...)
seconds <- system.time(found <- try({call}, silent = TRUE))[["elapsed"]]
cat(if (inherits(found, "try-error")) -Inf else found@logLik, seconds)
"""


def flexmix(table, formula, model, starts=None):
    """Its log-likelihood and seconds: from so many random starts, or else to convergence from the true components."""
    call = f"fit(stepFlexmix, k = {model.k}, nrep = {starts}, verbose = FALSE, control = list(minprior = 0))"
    if starts is None:
        call = "fit(flexmix, cluster = d$true, control = list(minprior = 0, tolerance = 1e-8, iter.max = 500))"
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        family = "poisson" if isinstance(model.components[0], es.Poisson) else "gaussian"
        weights = f"FLXPmultinom({model.weights})" if model.weights else "FLXPconstant()"
        script = _SCRIPT.format(path=path.as_posix(), formula=formula, family=family, weights=weights, call=call)
        command = [os.environ.get("RSCRIPT", "Rscript"), "-e", script.strip().replace("\n", "; ")]
        return tuple(map(float, subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()))
