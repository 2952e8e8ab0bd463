import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimand as es

X = np.random.default_rng(0).normal(3, 2, 5000)


def test_steps_of_one_over_n_are_running_moments():
    frame = es.RobbinsMonro(es.Normal(), keep_path=True).update(X).path().to_frame()
    assert (frame.index[0], frame.index[-1]) == (100, 5000)
    assert_allclose(frame, [[X[:n].mean(), X[:n].std()] for n in frame.index], rtol=1e-7)


def test_a_path_survives_batches_and_saving(tmp_path):
    whole, parts = (es.RobbinsMonro(es.Normal(), power=0.7, keep_path=True) for _ in range(2))
    parts.update(X[:50]).save(tmp_path / "empty.json")
    es.load(tmp_path / "empty.json").update(X[50:1234]).save(tmp_path / "stream.json")
    resumed = pickle.loads(pickle.dumps(es.load(tmp_path / "stream.json"))).update(X[1234:])
    path = whole.update(X).path()
    assert_allclose(resumed.path().to_frame(), path.to_frame())
    assert_allclose(path.averages["sd"][-1], es.RobbinsMonro(es.Normal(), power=0.7).update(X).fit().params["sd"])
    assert [len(panel.lines) for panel in path.plot()] == [2, 2]


def test_a_long_path_is_thinned_evenly():
    steps = es.RobbinsMonro(es.Normal(sd=2), power=0, scale=0.3, keep_path=True).update(X[:2500]).path().steps
    assert len(steps) <= 2001 and set(np.diff(steps[:-1])) == {2} and steps[-1] == 2500


def test_mixtures_and_regressions_have_paths():
    x = np.random.default_rng(1).normal(np.tile([[0, 0], [5, 5]], (1000, 1)))
    stream = es.RobbinsMonro(es.Mixture(es.MultivariateNormal(), k=2), power=0, scale=0.005, keep_path=True).update(x)
    assert stream.path().values["cov[1, 0, 1]"][-1] == stream.fit().dist.components[1].cov[0, 1]
    path = es.OnlineRegression(keep_path=True).update(X=x[:, :1], y=x[:, 1]).path()
    assert_allclose(path.values["x0"], [np.polyfit(*x[:n].T, 1)[0] for n in path.steps], rtol=1e-4)


def test_a_stream_keeps_nothing_unless_asked():
    stream = es.RobbinsMonro(es.Normal()).update(X)
    assert "path" not in stream.state()
    with pytest.raises(ValueError, match="keep_path=True"):
        stream.path()


def test_a_roots_path_is_the_recursion():
    noise, place, places = iter(X), 0.0, []
    root = es.find_root(lambda x: x - next(noise), 0.0, calls=300, scale=1.0, keep_path=True)
    for n, value in enumerate(X[:300], 1):
        places.append(place := place - (place - value) / n**0.7)
    frame = root.path().to_frame()
    assert_allclose(frame["root"], places)
    assert_allclose(frame["average root"][300], root.value)
