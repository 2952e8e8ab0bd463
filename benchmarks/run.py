"""Race estimand against its peers, and print Markdown tables. It ends with the median ratio and the losses.

A topic is a file bench_TOPIC.py, and a group is one of its bench_GROUP functions, which yield rows.
The exit status is 1 if a check failed or a race broke.
"""

import argparse
import compileall
import importlib.util
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
from harness import Row, absence, duration, times_text

TOPICS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
COLUMNS = ("work", "estimand", "fastest peer", "result")
# Below this, a call's time is mostly Python's overhead.
OVERHEAD_SECONDS = 1e-3


def show(*cells: str) -> None:
    print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    show(*columns)
    print("|---" * len(columns) + "|")


def rows_of(choice: str, seed: int) -> Iterator[tuple[str, Row]]:
    """A group that breaks gives a failed row, and the others still run."""
    topic, _, wanted = choice.partition(".")
    try:
        members = vars(importlib.import_module(f"bench_{topic}"))
    except ModuleNotFoundError as error:
        yield topic, Row("the whole topic", "", absence(error), "skipped")
        return
    groups = {name.removeprefix("bench_"): rows for name, rows in members.items() if name.startswith("bench_")}
    if wanted and wanted not in groups:
        sys.exit(f"{topic} has no group {wanted}: it has {', '.join(groups)}")
    for group in [wanted] if wanted else groups:
        harness.rng.bit_generator.state = np.random.PCG64(seed).state
        try:
            with warnings.catch_warnings(action="ignore"):
                yield from ((f"{topic}.{group}", row) for row in groups[group]())
        except ModuleNotFoundError as error:
            yield f"{topic}.{group}", Row(f"the rest of {group}", "", absence(error), "skipped")
        except Exception:
            traceback.print_exc()
            yield f"{topic}.{group}", Row(f"the rest of {group}", "", "", "broke", is_right=False)


def lost(row: Row) -> float:
    return row.seconds * (1 - row.ratio)


def summarise(rows: list[Row]) -> None:
    raced = [row for row in rows if row.ratio is not None]
    felt = [row for row in raced if row.seconds >= OVERHEAD_SECONDS]
    print("\n## Summary\n")
    for kind, own in (("races", raced), ("races that take estimand over 1 ms", felt)):
        if ratios := [row.ratio for row in own]:
            losses = sum(ratio < 1 for ratio in ratios)
            print(f"- {len(own)} {kind}: the median is {times_text(statistics.median(ratios))}, with {losses} lost.")
    for row in rows:
        if not row.is_right or row.result == "skipped":
            print(f"- {row.result}: {row.work} ({row.peer})")
        elif not row.met:
            print(f"- missed its target of {row.target}: {row.work}, {row.result}")
    if losses := [row for row in felt if row.ratio < 1]:
        heading("Losses over 1 ms, the costliest first", *COLUMNS, "lost")
        for row in sorted(losses, key=lost, reverse=True):
            show(*row[:4], duration(lost(row)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Topics: {', '.join(TOPICS)}.")
    parser.add_argument("choices", nargs="*", metavar="TOPIC[.GROUP]", default=TOPICS)
    parser.add_argument("--seed", type=int, default=0, help="draws other data")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of long races; 0.1 to try them")
    parser.add_argument(
        "--seconds", type=float, default=harness.repeat_seconds, help="of repeats; 0 calls each side once"
    )
    arguments = parser.parse_args()
    if unknown := {choice.partition(".")[0] for choice in arguments.choices} - set(TOPICS):
        parser.error(f"no topic {', '.join(sorted(unknown))}: choose from {', '.join(TOPICS)}")
    harness.repeat_seconds, harness.scale = arguments.seconds, arguments.scale
    # Whole scripts race installed peers, which have their bytecode.
    compileall.compile_dir(Path(importlib.util.find_spec("estimand").origin).parent, quiet=1)

    rows = []
    for choice in arguments.choices:
        heading(choice, *COLUMNS)
        started = time.perf_counter()
        for group, row in rows_of(choice, arguments.seed):
            show(*row[:4])
            rows.append(row._replace(work=f"`{group}` {row.work}"))
        print(f"\nThat took {duration(time.perf_counter() - started)}.")
    summarise(rows)
    return not all(row.is_right for row in rows)


if __name__ == "__main__":
    sys.exit(main())
