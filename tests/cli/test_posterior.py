"""The posterior command gives what the library does, for a formula and for a mixture."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import estimand as es

FAITHFUL = "examples/faithful.csv"
ROWS = pd.read_csv(Path(__file__).parents[2] / FAITHFUL)


def test_a_formula_with_priors_by_name_predicts_and_samples(estimand):
    priors = "--prior 'log(eruptions)=Normal(30, 1)' --prior weak"
    found = estimand.json(f"posterior {FAITHFUL} 'waiting ~ log(eruptions)' {priors} --draws 400 --save waiting.json")
    post = es.posterior(
        "waiting ~ log(eruptions)", ROWS, prior={"log(eruptions)": es.Normal(30, 1), "*": "weak"}, draws=400
    )
    assert found["params"] == pytest.approx({name: own.mean for name, own in post.params.items()})
    Path("new.csv").write_text("eruptions\n2\n4\n")
    predicted = [float(line.split(",")[1]) for line in estimand("predict waiting.json new.csv").splitlines()[1:]]
    assert predicted == pytest.approx(post.predict({"eruptions": [2, 4]}), rel=1e-5)
    assert estimand("sample waiting.json --parameters").splitlines()[0] == "Intercept,log(eruptions),sd"
    assert len(estimand("sample waiting.json new.csv").splitlines()) == 3


def test_a_mixture_takes_priors_for_its_weights_and_its_components(estimand):
    priors = "--prior 'weights=Dirichlet([3, 3])' --prior 'mean=Normal(3, 2)' --prior weak"
    found = estimand.json(f"posterior {FAITHFUL} eruptions --mixture 2 {priors} --draws 400")
    post = es.posterior(
        es.Mixture(es.Normal(es.Normal(3, 2)), es.Dirichlet([3, 3])), ROWS.eruptions, prior="weak", draws=400
    )
    assert np.r_[found["params"]["mean"], found["log_evidence"]] == pytest.approx(
        [*post.params["mean"].mean, post.log_evidence]
    )


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("eruptions", "give --family, --mixture or a formula"),
        ("eruptions --family normal --link log", "need a formula"),
        ("'waiting ~ eruptions' --quantile 0.5", "as in --at"),
        ("'waiting ~ eruptions' --prior 'age=Normal(0, 1)'", "prior names 'age'"),
    ],
)
def test_options_that_do_not_go_together(estimand, words, problem):
    assert problem in estimand.error(f"posterior {FAITHFUL} {words}")
