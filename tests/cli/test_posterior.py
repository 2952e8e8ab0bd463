"""The posterior command gives what the library does, for a formula and for a mixture."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import estimand as es

FAITHFUL = Path(__file__).parents[2] / "examples/faithful.csv"
ROWS = pd.read_csv(FAITHFUL)


def test_a_formula_with_priors_by_name_predicts_and_samples(run, tmp_path):
    priors, saved = ["--prior", "log(eruptions)=Normal(30, 1)", "--prior", "weak"], tmp_path / "waiting.json"
    shown = run("posterior", FAITHFUL, "waiting ~ log(eruptions)", *priors, "--draws", 400, "--json", "--save", saved)
    own = {"log(eruptions)": es.Normal(30, 1), "*": "weak"}
    post = es.posterior("waiting ~ log(eruptions)", ROWS, prior=own, draws=400)
    assert json.loads(shown.out)["params"] == pytest.approx({name: own.mean for name, own in post.params.items()})
    (new := tmp_path / "new.csv").write_text("eruptions\n2\n4\n")
    predicted = [float(line.split(",")[1]) for line in run("predict", saved, new).out.splitlines()[1:]]
    assert predicted == pytest.approx(post.predict({"eruptions": [2, 4]}), rel=1e-5)
    assert run("sample", saved, "--parameters").out.splitlines()[0] == "Intercept,log(eruptions),sd"
    assert len(run("sample", saved, new).out.splitlines()) == 3


def test_a_mixture_takes_priors_for_its_weights_and_its_components(run):
    priors = ["--prior", "weights=Dirichlet([3, 3])", "--prior", "mean=Normal(3, 2)", "--prior", "weak"]
    found = json.loads(run("posterior", FAITHFUL, "eruptions", "--mixture", 2, *priors, "--draws", 400, "--json").out)
    model = es.Mixture(es.Normal(es.Normal(3, 2)), es.Dirichlet([3, 3]))
    post = es.posterior(model, ROWS.eruptions, prior="weak", draws=400)
    assert np.r_[found["params"]["mean"], found["log_evidence"]] == pytest.approx(
        [*post.params["mean"].mean, post.log_evidence]
    )


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["eruptions"], "give --family, --mixture or a formula"),
        (["eruptions", "--family", "normal", "--link", "log"], "need a formula"),
        (["waiting ~ eruptions", "--quantile", "0.5"], "with a formula"),
        (["waiting ~ eruptions", "--prior", "age=Normal(0, 1)"], "prior names 'age'"),
    ],
)
def test_options_that_do_not_go_together(refused, words, problem):
    assert problem in refused("posterior", FAITHFUL, *words)
