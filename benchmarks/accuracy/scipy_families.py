"""Fit each of SciPy's example cases to its own draws.

python benchmarks/accuracy/scipy_families.py [--rows N] [FAMILY ...]

A fit is good if it reaches the likelihood of the generating values. Every other case is listed, and so is a slow one.
"""

import argparse
import signal
import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import estimand as es

# Of processor time.
SLOW_SECONDS, MOST_SECONDS = 2, 10
# The library's own bound on an error in a log-likelihood.
UNSEEN = 0.01
PLACE = {"loc": 500.0, "scale": 30.0}


class OutOfTime(BaseException):
    """Not an `Exception`, so that nothing on the way takes it for a failed search."""


def interrupt(*_: object) -> None:
    raise OutOfTime


def outcome(family: Any, truth: Any, free: dict[str, None], x: np.ndarray) -> tuple[str, str]:
    target = (truth.logpmf if hasattr(family, "pmf") else truth.logpdf)(x).sum()
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        # A whole-number shape is never estimated, so it is given.
        settings = type(es.from_scipy(family)).setting_names
        fit = es.fit(es.from_scipy(family, **{n: es.from_scipy(truth).given[n] for n in settings}, **free), x)
        return "good" if fit.loglik >= target - UNSEEN else "low", f"{fit.loglik - target:+.3f} at {fit.dist:.4g}"
    except OutOfTime:
        return "out of time", ""
    except Exception as error:
        return type(error).__name__, str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--free", action="store_true", help="move and stretch the draws, and estimate loc and scale")
    parser.add_argument("--all", action="store_true", help="list the good, quick cases too")
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, interrupt)
    warnings.simplefilter("ignore")
    tally: Counter[str] = Counter()
    for name, shapes in distcont + distdiscrete:
        if not isinstance(name, str) or (arguments.families and name not in arguments.families):
            continue
        family = getattr(stats, name)
        place = PLACE if arguments.free and hasattr(family, "pdf") else {}
        truth = family(*shapes, **place)
        x = truth.rvs(arguments.rows, random_state=np.random.default_rng(arguments.seed))
        began = time.process_time()
        kind, detail = outcome(family, truth, dict.fromkeys(place), x)
        seconds = time.process_time() - began
        tally[kind] += 1
        if arguments.all or kind != "good" or seconds > SLOW_SECONDS:
            print(f"{name}({', '.join(map('{!s:.6}'.format, shapes))}) {seconds:.1f} s, {kind}: {detail}", flush=True)
    print(f"{tally.total()} cases:", ", ".join(f"{count} {kind}" for kind, count in tally.most_common()))


if __name__ == "__main__":
    main()
