"""The default calls, against the release.

Each version answers in a process of its own, and the two take turns on each data set. Times are CPU times, of a second
call. The release comes from git, so this needs a clone with its history.
"""

import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

from harness import Row, duration, rng, times_text

# isort: split
import numpy as np

RELEASE = "6068214"
ROOT = Path(__file__).parent.parent
SIZES = 80, 200, 500, 2000
# In log-likelihood, what an approximation may hide.
UNSEEN = 0.01

AMOUNTS = {
    "gamma": lambda rng, n: rng.gamma(2.5, 30, n),
    "lognormal": lambda rng, n: rng.lognormal(3, 0.8, n),
    "weibull": lambda rng, n: 100 * rng.weibull(1.7, n),
    "normal": lambda rng, n: rng.normal(50, 8, n),
    "lomax": lambda rng, n: 40 * rng.pareto(2.5, n),
    "gumbel": lambda rng, n: rng.gumbel(30, 6, n),
    "exponential": lambda rng, n: rng.exponential(20, n),
    "two peaks": lambda rng, n: np.where(rng.random(n) < 0.35, rng.normal(20, 3, n), rng.normal(36, 5, n)),
}
COUNTS = {
    "poisson": lambda rng, n: rng.poisson(3.5, n),
    "negative binomial": lambda rng, n: rng.negative_binomial(3, 0.2, n),
    "large poisson": lambda rng, n: rng.poisson(120, n),
    "extra zeros": lambda rng, n: rng.poisson(6, n) * (rng.random(n) < 0.7),
    "geometric": lambda rng, n: rng.geometric(0.15, n) - 1,
    "two rates": lambda rng, n: rng.poisson(rng.choice([4, 18], n)),
}


class Call(NamedTuple):
    x: Any
    failed: Any = None
    by: Any = None
    wants_p99: bool = False


class Answer(NamedTuple):
    seconds: float
    best_scores: list[float]
    logliks: dict[str, float]
    p99: tuple[float, float, float] | None


def _answer(call: Call) -> Answer:
    import estimand as es

    started = time.process_time()
    found = es.select(call.x if call.failed is None else es.Censored.right(call.x, call.failed), by=call.by)
    shown = found.estimate(lambda dist: dist.quantile(0.99)) if call.wants_p99 else str(found)
    seconds = time.process_time() - started
    if call.by is not None:
        return Answer(seconds, list(found.to_frame()["bic"]), {}, None)
    logliks = {name: fit.loglik for name, fit in zip(found.names, found.fits, strict=True)}
    p99 = (shown.low, shown.value, shown.high) if call.wants_p99 else None
    return Answer(seconds, list(found.scores[:1]), logliks, p99)


def _serve() -> None:
    while sys.stdin.buffer.peek():
        pickle.dump(tuple(_answer(Call(*pickle.load(sys.stdin.buffer)))), sys.stdout.buffer)
        sys.stdout.buffer.flush()


@contextmanager
def _worker(source: Path) -> Iterator[Callable[[Call], Answer]]:
    environment = os.environ | {"PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, __file__], stdin=PIPE, stdout=PIPE, env=environment) as process:

        def ask(call: Call) -> Answer:
            pickle.dump(tuple(call), process.stdin)
            process.stdin.flush()
            return Answer(*pickle.load(process.stdout))

        yield ask


def _agrees(rows: int, ours: Answer, released: Answer) -> bool:
    """The release's winner must fit as well as it did. Ours may differ, but score worse only by two edges' charge."""
    name, loglik = next(iter(released.logliks.items()), (None, 0.0))
    return bool(
        abs(ours.logliks.get(name, loglik) - loglik) < UNSEEN
        and np.all(np.subtract(ours.best_scores, released.best_scores) < 2 * (np.log(rows) + UNSEEN))
        and (ours.p99 is None or released.p99[0] <= ours.p99[1] <= released.p99[2])
    )


def _calls() -> dict[str, list[Call]]:
    def samples(kinds: dict[str, Any], first: int = 0) -> list[Any]:
        return [draw(rng, SIZES[(first + index) % len(SIZES)]) for index, draw in enumerate(kinds.values())]

    def censored(x: Any) -> Call:
        limits = rng.uniform(0, 3 * x.mean(), len(x))
        return Call(np.minimum(x, limits), x < limits)

    def grouped(kind: str, rows: int) -> Call:
        keys = np.repeat(np.arange(10), rows)
        return Call(AMOUNTS[kind](rng, len(keys)) * rng.uniform(1, 3, 10)[keys], by=keys)

    return {
        "`select`, printed, 80 to 2,000 rows": [Call(x) for x in samples(AMOUNTS) + samples(AMOUNTS, 2)],
        "the same on counts": [Call(x) for x in samples(COUNTS)],
        "the same on censored values": [censored(x) for x in samples(AMOUNTS, 1)],
        "the same on amounts in whole cents": [Call(np.round(100 * x)) for x in samples(AMOUNTS, 3)],
        "`select(x).estimate(p99)`, 50 rows": [Call(draw(rng, 50), wants_p99=True) for draw in AMOUNTS.values()],
        "`select(x, by=key)`, 10 groups": [grouped("normal", 40), grouped("gamma", 100), grouped("lognormal", 300)],
    }


def _row(work: str, times: list[Any], target: float, is_right: bool = True) -> Row:
    """From pairs of our time and the release's."""
    ours, released = np.exp(np.log(times).mean(axis=0))
    ratio, least = released / ours, min(before / now for now, before in times)
    result = f"{times_text(ratio)}, and at least {times_text(least)}" if is_right else "check failed"
    peer = f"release {duration(released)}"
    return Row(work, duration(ours), peer, result, f"{target:g}x", ratio >= target, ours, ratio, is_right)


def bench_defaults():
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, check=True, capture_output=True).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        with _worker(ROOT / "src") as ours, _worker(Path(folder, "src")) as released:
            means = []
            for work, calls in _calls().items():
                checks = [_agrees(len(call.x), ours(call), released(call)) for call in calls]
                times = [(ours(call).seconds, released(call).seconds) for call in calls]
                yield (row := _row(work, times, 2, all(checks)))
                means.append((row.seconds, row.seconds * row.ratio))
    yield _row("the geometric mean of these", means, 5)


if __name__ == "__main__":
    _serve()
