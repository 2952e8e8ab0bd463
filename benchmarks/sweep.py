"""Race everything that users call, and list the worst ratios: python benchmarks/sweep.py [AREA | AREA.GROUP ...]

An area is a file sweeps/AREA.py, and a group is one of its sweep_GROUP(rng) functions, which yield rows.
"""

import argparse
import compileall
import importlib
import statistics
from collections.abc import Iterator
from pathlib import Path

import harness
from harness import HEADER, Row, times_text

# Below this, a call's time is mostly Python's overhead.
OVERHEAD_SECONDS = 1e-3


def groups(wanted: list[str], seed: int) -> Iterator[tuple[str, str, Iterator[Row]]]:
    import numpy as np

    for choice in wanted or sorted(path.stem for path in Path(__file__).with_name("sweeps").glob("*.py")):
        area, _, group = choice.partition(".")
        for name, sweep in vars(importlib.import_module(f"sweeps.{area}")).items():
            if name.startswith(f"sweep_{group}"):
                title = sweep.__doc__.splitlines()[0].rstrip(".")
                yield f"`{area}.{name.removeprefix('sweep_')}`", title, sweep(np.random.default_rng(seed))


def summary(title: str, rows: list[Row]) -> str:
    ratios = [row.ratio for row in rows if row.ratio is not None]
    missed = [row for row in rows if not row.met]
    overhead = sum(row.seconds < OVERHEAD_SECONDS for row in missed)
    median = times_text(statistics.median(ratios)) if ratios else ""
    return f"| {title} | {len(rows)} | {median} | {overhead} | {len(missed) - overhead} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wanted", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="draws other data")
    parser.add_argument("--all", action="store_true", help="list every race, not only the misses above 1 ms")
    arguments = parser.parse_args()
    harness.repeat_seconds = 0.04
    # First calls race installed peers, which have their bytecode.
    compileall.compile_dir(Path(importlib.import_module("estimand").__file__).parent, quiet=1)

    everything: list[Row] = []
    print("| group | work | races | median | misses under 1 ms | other misses |\n|---|---|---|---|---|---|")
    for group, title, races in groups(arguments.wanted, arguments.seed):
        rows = list(races)
        everything += [row._replace(work=f"{group} {row.work}") for row in rows]
        print(f"| {group} {summary(title, rows)}", flush=True)
    print(f"\n{HEADER}")
    for row in sorted(everything, key=lambda row: row.ratio or 0):
        if arguments.all or (not row.met and row.seconds >= OVERHEAD_SECONDS):
            print(row.markdown())


if __name__ == "__main__":
    main()
