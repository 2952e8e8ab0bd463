"""Posteriors against compiled samplers: the time to 1,000 effective draws, and effective draws a second."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from harness import Row, duration, memory, times_text
from samplers import simulated, with_estimand

MODELS = {"logistic": "Logistic regression", "poisson": "Poisson with random intercepts", "mixture": "Two Normals"}
# The seconds that a side has for its two runs.
PATIENCE = 400


def _timed(side, model, rows):
    """The cold and warm times, and the watched parameter's mean and sd."""
    command = [sys.executable, Path(__file__).with_name("samplers.py"), side, model, str(rows)]
    printed = subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE).stdout
    found = json.loads(printed.splitlines()[-1])
    # A run that fell short is given the rest at its own rate.
    lacking = max(1000 - found["at first"], 0.0) / found["effective"]
    return (
        found["cold"] + lacking * found["warm"],
        found["warm"] / found["effective"] * 1000,
        found["mean"],
        found["sd"],
    )


def bench_samplers():
    for model, title in MODELS.items():
        for rows in (200, 100_000):
            ours, peers = _timed("estimand", model, rows), {}
            for side in ("nutpie", "NumPyro"):
                with suppress(subprocess.TimeoutExpired):
                    *_, mean, sd = peers[side] = _timed(side, model, rows)
                    assert max(abs(mean - ours[2]), abs(sd - ours[3])) < 0.2 * sd, (side, model, rows)
            for index, (what, target) in enumerate([("from a cold start", 10), ("each 1,000 once compiled", 2)]):
                name = min(peers, key=lambda side: peers[side][index])
                ratio, against = peers[name][index] / ours[index], f"{name} {duration(peers[name][index])}"
                work = f"{title}, {rows:,} rows, {what}"
                yield Row(work, duration(ours[index]), against, times_text(ratio), f"{target}x", ratio >= target)


def bench_sampler_memory():
    for model, title in MODELS.items():
        yield memory(f"{title}, 100,000 rows", with_estimand(model, simulated(model, 100_000), None), 200)
