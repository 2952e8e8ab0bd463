"""Each R row of docs/coming-from.md gives R's answer, which r_answers.R recorded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import estimand as es

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "r_answers.json").read_text("utf-8"))
geyser, shop, fans, caps, sea = (
    pd.read_csv(HERE.parents[1] / f"examples/{name}.csv", comment="#")
    for name in ("faithful", "shop", "genfan", "capacitors", "portpirie")
)
caps["cell"] = caps["temp"] * 1000 + caps["volts"]
shop["small"], shop["hour"] = np.minimum(shop["items"], 3), shop["arrived"].str.split(":").str[0].astype(int)
shop["survey"] = 0.5 + shop.index % 4
sites = pd.DataFrame({"x": np.arange(150) % 17, "y": np.arange(150) // 17})
sites["z"] = geyser["waiting"] / 10 + 2 * np.sin(sites["x"] / 3) + np.cos(sites["y"] / 2)
lives, gamma = es.Censored.right(caps["hours"], caps["failed"]), es.Gamma(2, 0.5)


def params(fit):
    return list(fit.params.values())


def table(fit):
    return [*fit.coef.values(), *fit.stderr.values()]


def glm_nb():
    fit = es.regress("np.round(spent) ~ items", shop, es.NegativeBinomial())
    return [*fit.coef.values(), fit.params["size"]]


def svyglm():
    fit = es.regress("spent ~ items", shop, weights="survey")
    rows = len(shop)
    return [*fit.coef.values(), *np.array([*fit.stderr.values()]) * np.sqrt((rows - 2) / (rows - 1))]


def survfit():
    group = es.fit(es.Empirical(), lives, by=caps["temp"])[sorted(set(caps["temp"]))[1]]
    found = group.estimate(lambda d: d.sf(1000), method="wald")
    return [found.value, found.low, found.high]


def survreg():
    fit = es.regress("Censored.right(hours, failed) ~ temp + volts", caps, es.Weibull())
    return [*fit.coef.values(), 1 / fit.params["shape"]]


def mixed(*arguments, **options):
    fit = es.regress(*arguments, **options)
    return [*fit.coef.values(), *params(fit)]


def glmm_tmb():
    fit = es.regress("spent ~ log(items) + (1 | till)", shop, es.Gamma(), method="ml")
    return [*fit.coef.values(), fit.loglik]


def nls():
    fit = es.fit_curve("michaelis-menten", geyser["eruptions"], geyser["waiting"])
    return [*params(fit), *fit.stderr.values()]


def mclust():
    best = es.select(geyser).best
    return [best.dist.k, -best.bic]


def normalmix():
    fit = es.fit(es.Mixture(es.Normal(), k=2), geyser["waiting"])
    return np.concatenate([fit.params[name] for name in ("weights", "mean", "sd")])


def krige():
    fit = es.krige(
        "z ~ 1", sites, coords=["x", "y"], kernel=es.kernels.Matern12(variance=2, lengthscale=3), noise_variance=1
    )
    found = fit.predictive({"x": [4.5], "y": [2.5]})
    return np.ravel([found.mean, found.variance])


CALLS = {
    "gamma": lambda: [gamma.pdf(3), gamma.cdf(3), gamma.quantile(0.9)],
    "tails": lambda: [gamma.sf(3), gamma.logcdf(3), gamma.logsf(3)],
    "fitdistr": lambda: params(es.fit(es.Gamma(), shop["spent"])),
    "fitdist": lambda: params(es.fit(es.Weibull(), shop["spent"])),
    "fgev": lambda: params(es.fit(es.GEV(), sea["level"])),
    "fitdistcens": lambda: params(es.fit(es.LogNormal(), es.Censored(fans["lower"], fans["upper"].fillna(np.inf)))),
    "lm": lambda: table(es.regress("spent ~ C(till) + I(items**2)", shop)),
    "glm": lambda: table(es.regress("spent ~ log(items)", shop, es.Gamma())),
    "glm_inverse": lambda: list(es.regress("spent ~ log(items)", shop, es.Gamma(), link="inverse").coef.values()),
    "glm.nb": glm_nb,
    "lm_weights": lambda: table(es.regress("spent ~ items", shop, precision_weights=1 / shop["items"])),
    "svyglm": svyglm,
    "cbind": lambda: table(es.regress("small ~ spent", shop, es.Binomial(), trials="items")),
    "survfit": survfit,
    "survdiff": lambda: es.fit(es.Empirical(), lives, by=caps["volts"]).logrank().statistic,
    "survreg": survreg,
    "lmer": lambda: mixed("hours ~ volts + (1 | cell)", caps),
    "lmer_ml": lambda: es.regress("hours ~ volts + (1 | cell)", caps, method="ml").loglik,
    "glmer": lambda: mixed("np.round(spent) ~ items + (1 | till)", shop, es.Poisson(), method="ml"),
    "glmmTMB": glmm_tmb,
    "gam": lambda: es.regress("waiting ~ s(eruptions)", geyser).predict({"eruptions": [2, 3.5, 4.5]}),
    "gam_te": lambda: es.regress("spent ~ s(items, hour)", shop).predict({"items": [2, 4], "hour": [12, 22]}),
    "gam_cc": lambda: es.regress("waiting ~ s(eruptions, period=4)", geyser).predict({"eruptions": [2, 4.5]}),
    "anova": lambda: es.lr_test(es.regress("spent ~ items", shop), es.regress("spent ~ items + hour", shop)).pvalue,
    "nls": nls,
    "Mclust": mclust,
    "normalmixEM": normalmix,
    "density": lambda: es.fit(es.KDE(), shop["spent"]).dist.bandwidth,
    "krige": krige,
    "spatialProcess": lambda: es.krige("z ~ 1", sites, coords=["x", "y"], kernel=es.kernels.Matern32()).loglik,
}
# R's optimiser stops sooner for a GEV, both sides bin for a bandwidth, and the smooths have other bases.
TOLERANCES = {"fgev": 1e-3, "density": 1e-3, "gam": 1e-3, "gam_te": 0.02, "gam_cc": 0.02}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_translation_gives_the_answer_of_r(name):
    np.testing.assert_allclose(np.ravel(CALLS[name]()), ANSWERS[name], rtol=TOLERANCES.get(name, 1e-4))
