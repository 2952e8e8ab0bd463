import numpy as np
import pandas as pd
import pytest

import estimand as es


@pytest.fixture
def parts(tmp_path):
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame({"hours": rng.exponential(5, n), "failed": rng.random(n) < 0.6, "lot": np.arange(n) % 3})
    frame["serial"] = pd.array([2**60, 2**60 + 1, None] * (n // 3), dtype="Int64")
    frame.to_parquet(tmp_path / "parts.parquet")
    return frame, es.scan(tmp_path / "parts.parquet")


def test_censored_rates_are_failures_over_exposure(parts):
    frame, scan = parts
    table = es.fit(es.Exponential(), es.Censored.right(scan["hours"], scan["failed"]), by=scan["lot"]).to_frame()
    totals = frame.groupby("lot")[["failed", "hours"]].sum()
    assert table.index.name == "lot"
    assert table.rate.to_numpy() == pytest.approx(totals.failed / totals.hours, rel=1e-6)


def test_long_keys_are_never_merged(parts):
    _, scan = parts
    assert list(es.fit(es.Exponential(), scan["hours"], by=scan["serial"])) == [2**60, 2**60 + 1]


def test_a_stream_with_a_half_life_takes_files_in_their_order(parts, tmp_path):
    frame, _ = parts
    for number in range(3):
        frame[200 * number : 200 * (number + 1)].to_parquet(tmp_path / f"day {number}.parquet")
    scan = es.scan(tmp_path / "day *")
    stream = es.Online(es.Exponential(), half_life=50).update(9.0, by=0).update(scan["hours"], by=scan["lot"])
    expected = pd.Series([9.0, *frame.hours[::3]]).ewm(halflife=50).mean().iloc[-1]
    assert stream.fit()[0].dist.mean == pytest.approx(expected)


@pytest.mark.parametrize("limit", [10, 1000])
def test_several_keys(parts, limit, monkeypatch):
    frame, scan = parts
    monkeypatch.setattr("estimand.data.source.COPY_LIMIT", limit)
    expected = 1 / frame.groupby(["serial", "failed"]).hours.mean()
    for by in scan[["serial", "failed"]], [scan["serial"], scan["failed"]]:
        assert es.fit(es.Exponential(), scan["hours"], by=by).to_frame().rate.to_dict() == pytest.approx(dict(expected))
