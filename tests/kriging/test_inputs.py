import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

K = es.kernels
COORDS = ["east", "north"]


@pytest.fixture
def frame(book):
    X, y = book.field(50)
    soil = np.array(["clay", "sand"])[np.arange(50) % 2]
    return pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "zinc": np.exp(y), "soil": soil, "error": 0.1})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda frame: frame.to_dict("list")])
def test_frames_agree_with_arrays(frame, convert):
    arrays = es.krige(X=frame[COORDS].to_numpy(), y=np.log(frame.zinc.to_numpy()))
    fit = es.krige("log(zinc) ~ 1", convert(frame), coords=COORDS)
    assert fit.params == pytest.approx(arrays.params)
    shuffled = convert(frame[["soil", "north", "east"]])
    assert_allclose(fit.predict(shuffled), arrays.predict(frame[COORDS].to_numpy()))


def test_factors_offsets_and_a_noise_column(frame):
    fit = es.krige("log(zinc) ~ soil", frame, coords=COORDS, noise_variance="error")
    shifted = es.krige("I(log(zinc) + east) ~ soil + offset(east)", frame, coords=COORDS, noise_variance=0.1)
    assert list(fit.coef) == ["Intercept", "soil[T.sand]"] and fit.coef == pytest.approx(shifted.coef, rel=1e-4)
    assert_allclose(fit.predictive(frame).mean + frame.east, shifted.predict(frame), rtol=1e-5)
    assert_allclose(fit.predictive(frame).variance, shifted.predictive(frame).variance, rtol=1e-4)
    assert_allclose(fit.loo.mean + frame.east, shifted.loo.mean, rtol=1e-5)
    with pytest.raises(ValueError, match="latent=True"):
        fit.predictive(frame.drop(columns="error"))


def test_missing_values_are_left_out_and_counted(frame):
    holed = frame.copy()
    holed.loc[0, "east"] = holed.loc[1, "zinc"] = holed.loc[2, "soil"] = None
    fit, whole = (es.krige("log(zinc) ~ soil", data, coords=COORDS) for data in (holed, frame[3:]))
    assert (fit.n, fit.n_missing, fit.loo.rows[0]) == (47, 3, 3) and fit.params == pytest.approx(whole.params)
    assert_array_equal(np.isnan(fit.predictive(holed[:4]).mean), [True, False, True, False])


def test_dates_are_days(book):
    X, y = book.field(40, width=1)
    hours = (X[:, 0] * 5000).round()
    dates = pd.Series(pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(hours, "h"))
    fit, plain = es.krige(X=dates, y=y), es.krige(X=hours / 24, y=y)
    assert fit.params == pytest.approx(plain.params, rel=1e-6)
    assert_allclose(fit.predict(dates), plain.predict(hours / 24), rtol=1e-6)


def test_dates_may_be_python_objects_and_are_not_taken_for_numbers(book):
    y, days = book.field(40, width=1)[1], pd.date_range("2024-03-01", periods=40)
    plain = es.krige(X=np.arange(40.0), y=y)
    fit = es.krige("y ~ 1", pd.DataFrame({"t": [*days.date, None], "y": [*y, 0.0]}), coords="t")
    assert fit.n_missing == 1
    noon = pd.Timestamp("2024-03-03 12:00")
    for new in noon, [noon], [noon.to_datetime64()], {"t": [pd.Timestamp("2024-03-03 21:00", tz="Asia/Tokyo")]}:
        assert_allclose(fit.predict(new), plain.predict([2.5]), rtol=1e-6)
    assert np.isnan(fit.predict([noon, pd.NaT])).tolist() == [False, True]
    with pytest.raises(es.DataError, match="x0 was fitted as numbers"):
        plain.predict(days)


def test_a_fit_keeps_its_own_data_and_pickles(book):
    X, y = book.field(40)
    fit, wanted = es.krige(X=X, y=y), es.krige(X=X.copy(), y=y.copy()).summary()
    X[:], y[:] = 0, 0
    assert pickle.loads(pickle.dumps(fit)).summary() == wanted


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y": np.full(6, 0.1)}, es.NoEstimateError, "constant"),
        ({"X": np.ones(6)}, es.NoEstimateError, "one site"),
        ({"X": [0, 1, 2, 3, 4, 1], "noise_variance": 0}, es.DataError, "rows 1 and 5"),
        ({"X": [0, 1, np.inf, 3, 4, 5]}, es.DataError, "row 2"),
        ({"X": [0, 1], "y": [1, 2]}, es.DataError, "too few"),
        ({"y": [1, 2]}, es.DataError, "each of the 6 rows"),
        ({"y": np.full(6, np.nan)}, es.DataError, "every row"),
        ({"noise_variance": [1, 1, -1, 1, 1, 1]}, es.DataError, "row 2"),
        ({"noise_variance": -1}, ValueError, "at least 0"),
        ({"mean": "x0 + I(2 * x0)"}, es.DataError, "combination"),
        ({"solver": "exact", "neighbours": 5}, ValueError, "Vecchia"),
        ({"method": "map"}, ValueError, "prior"),
        ({"coords": "x"}, TypeError, "call krige"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        es.krige(**{"X": np.arange(6.0), "y": [1, 3, 2, 5, 4, 7]} | changes)


def test_pictures_show_the_predictions(frame):
    figure = Figure()
    curve = es.krige("log(zinc) ~ 1", frame, coords="east")
    x, mean = curve.plot(ax=figure.add_subplot()).lines[0].get_data()
    assert_allclose(mean, curve.predict(x))

    fit = es.krige("log(zinc) ~ 1", frame, coords=COORDS)
    grid = np.stack(np.meshgrid([0, 0.5, 1], [0, 1]), axis=-1)
    wanted = fit.predictive(grid, latent=True)
    for ax, values in zip(fit.plot(ax=figure.subplots(2), new=grid), (wanted.mean, wanted.sd), strict=True):
        assert_allclose(ax.collections[0].get_array(), values)
    assert_allclose(fit.plot("variogram", ax=figure.add_subplot()).lines[0].get_ydata(), fit.variogram().fitted)
    assert len(fit.plot("loo", ax=figure.add_subplot()).collections[0].get_offsets()) == 50
    with pytest.raises(ValueError, match="new="):
        es.krige("zinc ~ soil", frame, coords=COORDS).plot("maps")


def test_new_points_in_every_form(frame):
    fit = es.krige("zinc ~ 1", frame, coords=COORDS)
    row = frame.iloc[0]
    for new in (row, row.to_dict(), [row.to_dict()], row[COORDS].tolist()):
        assert_allclose(fit.predict(new), fit.predict(frame)[:1])
    unnamed = pd.DataFrame(frame[COORDS].to_numpy())
    assert_allclose(es.krige(X=unnamed, y=frame.zinc).predict(unnamed), fit.predict(frame))
    curve = es.krige(X=frame.north, y=frame.zinc)
    assert_allclose(curve.predict(frame), curve.predict(frame.north.tolist()))
    with pytest.raises(es.DataError, match="has shape"):
        es.krige(X=frame.north.to_numpy(), y=frame.zinc).predict(frame[COORDS])
