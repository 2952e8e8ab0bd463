"""The options that say what to do with a result."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from estimand.cli.command import reworded
from estimand.cli.inputs import option, with_lines
from estimand.cli.records import plain
from estimand.data.files.table import FileTable
from estimand.inference.result import Part
from estimand.report.text import as_text, printable

Json = Annotated[bool, option(None, "Print JSON.", "--json")]
_PICTURES = (".png", ".svg", ".pdf")


def print_json(record: Any) -> None:
    print(json.dumps(plain(record), indent=2, allow_nan=False))


def check_target(path: Path | None, flag: str, *inputs: str) -> None:
    """Before the work, so that none is lost."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{flag} needs a file in a folder that exists, not {path}")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise ValueError(f"{flag} would overwrite {path}, which is an input")


@dataclass
class Shown:
    """A result, and what a command adds to it. `parts` and `record` are called only if they are printed."""

    result: Any
    parts: Callable[[], Sequence[Part]]
    record: Callable[[], Mapping[str, Any]]
    saved: Any = None
    picture: Callable[[], list[str]] = list
    # What follows the picture, and its entries in the JSON.
    closing: list[Part] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    python: str | None = None


@dataclass(frozen=True)
class Output:
    as_json: Json = False
    save: Annotated[Path | None, option("FILE.json", "Save the result, for predict, sample and es.load.")] = None
    plot: Annotated[Path | None, option("FILE.png", "Draw the result, as PNG, SVG or PDF.")] = None
    report: Annotated[Path | None, option("FILE.html", "Write a report as one HTML page.")] = None

    def check(self, *inputs: str) -> None:
        targets = {"--save": self.save, "--plot": self.plot, "--report": self.report}
        for flag, path in targets.items():
            check_target(path, flag, *inputs)
        if len(paths := [path.resolve() for path in targets.values() if path]) > len(set(paths)):
            raise ValueError("--save, --plot and --report each need a file of their own")
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot needs a name that ends in {', '.join(_PICTURES)}, not {self.plot}")

    def _write_files(self, shown: Shown, column: str | None) -> None:
        if self.save:
            (shown.result if shown.saved is None else shown.saved).save(self.save)
        if self.plot or self.report:
            import matplotlib

            matplotlib.use("agg")
        if self.plot:
            drawn = shown.result.plot()
            ax = np.ravel(drawn)[0]
            if column and ax.get_xlabel().partition(" (")[0] == "value":
                ax.set_xlabel(printable(column) + ax.get_xlabel().removeprefix("value"), parse_math=False)
            ax.figure.savefig(self.plot, dpi=150)
        if self.report:
            from estimand.report.page import write_report

            write_report(shown.result, self.report, column)

    def show(self, shown: Shown, table: FileTable | None = None, column: str | None = None) -> None:
        def worded(part: Any) -> Any:
            if isinstance(part, str):
                return reworded(with_lines(part, table) if table else part)
            return {key: worded(value) for key, value in part.items()} if isinstance(part, dict) else part

        notes = table.notes if table else []
        if self.as_json:
            record = {**shown.record(), **shown.extras}
            record |= {key: worded(record[key]) for key in ("skipped", "failed", "verdict") if key in record}
            context = {"column": column, "file_notes": notes if table else None, "python": shown.python}
            self._write_files(shown, column)
            print_json(record | {key: value for key, value in context.items() if value is not None})
            return
        blocks = [
            as_text(notes),
            as_text(list(map(worded, shown.parts()))),
            "\n".join(shown.picture()),
            as_text(list(map(worded, shown.closing))),
            shown.python and f"In Python, after `import estimand as es`:\n{shown.python}",
        ]
        self._write_files(shown, column)
        if any(blocks):
            print("\n\n".join(filter(None, blocks)))
