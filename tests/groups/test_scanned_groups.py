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
