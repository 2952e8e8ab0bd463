"""Models of each column, from the command."""

import io

import pandas as pd
import pytest

import estimand as es

TRUTH = es.Copula(
    {"cost": es.Gamma(2, 1), "n": es.Poisson(3), "size": es.Categorical([0.4, 0.6], ["big", "small"])},
    [[1, 0.7, 0.5], [0.7, 1, 0.5], [0.5, 0.5, 1]],
)
TABLE = TRUTH.sample(80, seed=0)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        (
            "--family 'copula({cost: gamma, n: Poisson}, kind=\"gaussian\")'",
            es.Copula({"cost": es.Gamma, "n": es.Poisson}, kind="gaussian"),
        ),
        (
            "--family 'Independent({cost: Gamma, n: None, size: None})' --hold cost.shape=2",
            es.Independent({"cost": es.Gamma(2), "n": None, "size": None}),
        ),
        ("--family independent --mixture 1-2", es.Mixture(es.Independent(), k=[1, 2])),
    ],
)
def test_fit_sample_and_predict(estimand, options, model):
    TABLE.to_csv("claims.csv", index=False)
    fit = es.fit(model, TABLE)
    assert estimand.json(f"fit claims.csv {options} --save fit.json")["loglik"] == pytest.approx(fit.loglik)
    drawn = pd.read_csv(io.StringIO(estimand("sample fit.json --n 50 --seed 0")))
    assert list(drawn.dtypes) == list(TABLE.dtypes) and set(drawn["size"]) == {"big", "small"}
    scored = pd.read_csv(io.StringIO(estimand("predict fit.json claims.csv")))
    assert list(scored["density"]) == pytest.approx(fit.dist.pdf(TABLE))
