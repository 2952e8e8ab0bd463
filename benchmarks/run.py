"""Print the benchmarks as Markdown tables: python benchmarks/run.py [AREA | AREA.GROUP ...]

An area is a file bench_AREA.py, and a group is one of its bench_GROUP functions, which yield rows.
"""

import importlib
import sys
from pathlib import Path

from harness import HEADER


def main(wanted: list[str]) -> None:
    areas = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    for choice in wanted or areas:
        area, _, group = choice.partition(".")
        module = importlib.import_module(f"bench_{area}")
        print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
        print(HEADER)
        for name, rows in list(vars(module).items()):
            if name.startswith(f"bench_{group}"):
                for row in rows():
                    print(row.markdown(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
