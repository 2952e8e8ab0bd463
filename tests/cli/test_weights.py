"""The two kinds of weights, from the command."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def survey(estimand):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "z": rng.normal(size=200), "w": rng.integers(500, 900, 200)})
    frame.assign(share=frame.w / frame.w.sum()).to_csv("survey.csv", index=False)
    return frame


@pytest.mark.parametrize(
    "line", ["fit survey.csv x --family normal", "density survey.csv x", "regress survey.csv 'x ~ z'"]
)
def test_whole_weights_are_frequencies_unless_declared(estimand, survey, line):
    effective = f"effective number of rows is {survey.w.sum() ** 2 / (survey.w**2).sum():.1f}"
    assert f"200 rows stand for {survey.w.sum():,} observations" in estimand(f"{line} --weights w")
    assert effective in estimand(f"{line} --weights w --weight-kind sampling")
    assert effective in estimand(f"{line} --weights share")
    assert "goes with --weights" in estimand.error(f"{line} --weight-kind sampling")
