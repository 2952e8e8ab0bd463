import numpy as np
import pytest

import estimand as es


@pytest.mark.parametrize(
    ("candidates", "criterion"),
    [
        (None, "bic"),
        ([es.Normal, es.StudentT, es.Gamma, es.Poisson, es.NegativeBinomial], "aicc"),
        ([es.Normal, es.Gamma], "cv"),
    ],
)
def test_each_group_gets_the_ranking_of_its_own_rows(candidates, criterion):
    rng = np.random.default_rng(0)
    parts = [rng.gamma(2, 1, 70), rng.normal(size=60), rng.poisson(3, 50), np.round(rng.normal(9, 1, 60), 1)]
    parts += [rng.normal([0, 9] * 30), rng.lognormal(size=50), np.full(9, 2.5)]
    keys = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    groups = es.select(np.concatenate(parts), candidates, criterion, by=keys)
    table = groups.to_frame()
    assert "constant" in groups.failed[6]
    for key, part in enumerate(parts[:-1]):
        own, row = es.select(part, candidates, criterion), table.loc[key]
        assert [row.model, row.runner_up][: len(own)] == own.names[:2]
        assert row[criterion] == pytest.approx(own.scores[0])
    assert groups[0].names[0] == table.model[0]
