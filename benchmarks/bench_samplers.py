"""Posteriors against compiled samplers: the time to 1,000 effective draws, and effective draws a second."""

import json
import subprocess
import sys
from pathlib import Path

from harness import Row, duration, memory, times_text
from samplers import simulated, with_estimand

MODELS = {"logistic": "Logistic regression", "poisson": "Poisson with random intercepts", "mixture": "Two Normals"}


def _timed(side, model, rows):
    script = Path(__file__).with_name("samplers.py")
    printed = subprocess.run([sys.executable, script, side, model, str(rows)], check=True, capture_output=True).stdout
    found = json.loads(printed.splitlines()[-1])
    # A run that fell short is given the rest at its own rate.
    lacking = max(1000 - found["at first"], 0.0) / found["effective"]
    return found["cold"] + lacking * found["warm"], found["warm"] / found["effective"] * 1000


def bench_samplers():
    for model, title in MODELS.items():
        for rows in (200, 100_000):
            ours = _timed("estimand", model, rows)
            peers = {side: _timed(side, model, rows) for side in ("nutpie", "NumPyro")}
            for index, (what, target) in enumerate([("from a cold start", 10), ("each 1,000 once compiled", 2)]):
                name = min(peers, key=lambda side: peers[side][index])
                ratio, against = peers[name][index] / ours[index], f"{name} {duration(peers[name][index])}"
                work = f"{title}, {rows:,} rows, {what}"
                yield Row(work, duration(ours[index]), against, times_text(ratio), f"{target}x", ratio >= target)


def bench_sampler_memory():
    for model, title in MODELS.items():
        yield memory(f"{title}, 100,000 rows", with_estimand(model, simulated(model, 100_000), None), 200)
