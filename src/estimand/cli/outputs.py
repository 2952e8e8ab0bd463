"""The options that say what to do with a result."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from estimand.cli import models
from estimand.cli.command import option, reworded, tell
from estimand.cli.exported import exports, record_of_exports, text_of_exports
from estimand.cli.inputs import Observations
from estimand.cli.nested import Tests, column_test, parts_of_tests, record_of_tests
from estimand.cli.questions import Questions
from estimand.cli.records import json_text
from estimand.cli.shown import Shown
from estimand.cli.shown_groups import ShownGroups, name_lines
from estimand.cli.targets import PLOT_CREATOR, check_place, check_replaceable
from estimand.data.files.table import FileTable
from estimand.families.empirical import Empirical
from estimand.report.files import is_private, replacing
from estimand.report.saved import save
from estimand.report.text import as_text
from estimand.results.result import Result
from estimand.results.shown_level import showing_level

Json = Annotated[bool, option(None, "Print JSON.", "--json")]
_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Output:
    as_json: Json = False
    save: Annotated[Path | None, option("FILE.json", "Save the result, for predict, sample and es.load.")] = None
    plot: Annotated[Path | None, option("FILE.png", "Draw the result, as PNG, SVG or PDF.")] = None
    picture: Annotated[str | None, option("KIND", "What --plot draws, as in hazard or 'curve(x=temp)'.")] = None
    report: Annotated[Path | None, option("FILE.html", "Write a report as one HTML page.")] = None
    force: Annotated[bool, option(None, "Let an output replace an input, a stream or a file of another kind.")] = False

    @property
    def targets(self) -> dict[str, Path]:
        return {f"--{name}": path for name, path in vars(self).items() if isinstance(path, Path)}

    def check(self, *inputs: str | Path, has_groups: Any = False) -> None:
        """Before the work, so that none is lost."""
        targets = self.targets
        if "--table" in targets and not has_groups:
            raise ValueError("--table needs --by, or with fit --each")
        if self.picture and not self.plot:
            raise ValueError("--picture is for --plot, so name its file")
        models.picture(self.picture)
        if self.force and not targets:
            raise ValueError("--force is for a file to write, so name one")
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise ValueError(f"{' and '.join(targets)} each need a file of their own")
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot needs a name that ends in {', '.join(_PICTURES)}, not {self.plot}")
        for flag, path in targets.items():
            check_place(path, flag)
            if not self.force:
                check_replaceable(path, flag, *inputs)

    def _check_questions(self, questions: Questions) -> None:
        if (questions.side or questions.intervals) and not questions:
            raise ValueError(
                "--side and --intervals are for the answer to a question, such as --quantile or --estimate"
            )
        is_on_paper = self.plot and models.picture(self.picture)[0] in (None, "probability")
        if questions.per_year and not (questions.return_period or is_on_paper or self.report):
            raise ValueError("--per-year is for --return-period, --report, or --plot with --picture probability")

    def _draw(self, result: Any, path: Path, marks: Mapping[str, Any]) -> None:
        import matplotlib.pyplot as plt
        from matplotlib.text import Text

        from estimand.report.plots import marks_for, pictures
        from estimand.report.plots.fonts import lacking

        plt.switch_backend("agg")
        kind, options = models.picture(self.picture)
        if isinstance(result, Result):
            kind = kind or ("probability" if "per_year" in marks and "probability" in pictures(result) else None)
            options = marks_for(result, kind, marks) | options
        figure = np.ravel(result.plot(*filter(None, [kind]), **options))[0].figure
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150, metadata={"Creator": PLOT_CREATOR})
        if letters := "".join(sorted({letter for text in figure.findobj(Text) for letter in lacking(text)})):
            tell(f"no installed font has {letters:.20}, so {path} shows boxes; install one, such as Noto Sans CJK")
        plt.close(figure)

    def _write_files(self, shown: Shown, column: str | None, **about_file: Any) -> None:
        if self.save and save(shown.best, self.save):
            # A life table lists the values too.
            is_listed = isinstance(getattr(shown.best, "model", None), Empirical)
            safe = "its --json, or " * (not is_listed)
            tell_of_rows(self.save, f"to share the fit without them, share {safe}what predict gives from it")
        if self.plot:
            self._draw(shown.result, self.plot, shown.marks)
        if self.report:
            parts = shown.report_parts()
            parts = parts if isinstance(parts, Mapping) else [*parts, *parts_of_tests(shown.tests)]
            shown.result.report(self.report, column, parts, **shown.marks, **about_file)

    def show(
        self,
        result: Any,
        questions: Questions = Questions(),  # noqa: B008
        source: FileTable | None = None,
        seen: Observations | None = None,
        tests: Tests | None = None,
        **context: Any,
    ) -> None:
        """`context` is for the JSON. Nothing is printed until every file is written."""
        print(self.prepare(result, questions, source, seen, context, tests))

    def prepare(
        self,
        result: Any,
        questions: Questions,
        source: FileTable | None,
        seen: Observations | None,
        context: dict[str, Any],
        tests: Tests | None = None,
    ) -> str:
        """Write the files, and return what is to be printed."""
        self._check_questions(questions)
        if self.report and not isinstance(result, Result):
            raise ValueError("--report is for a result that was estimated from data")
        if seen and not isinstance(seen.data, dict):
            result.of_column(seen.name)
        if questions.against and not tests:
            tests = column_test(result, seen, questions.against)
        if source:
            name_lines(result, source)
        with showing_level(questions.confidence):
            shown = ShownGroups(result, questions) if isinstance(result, Mapping) else Shown(result, questions, seen)
            shown.tests, shown.marks, shown.exports = tests or {}, questions.marks, exports(result, questions)
            return self._text(shown, source, seen, context | questions.record)

    def _text(self, shown: Shown, source: FileTable | None, seen: Observations | None, context: dict[str, Any]) -> str:
        column, notes, python = seen.name if seen else None, source.notes if source else None, shown.python()

        # Groups' reasons have their lines by now, and a key may itself be such as "row 2".
        table = None if isinstance(shown, ShownGroups) else source

        def worded(part: Any) -> Any:
            if isinstance(part, str):
                return reworded(table.with_lines(part) if table else part, shown.is_clock)
            return {key: worded(value) for key, value in part.items()} if isinstance(part, dict) else part

        if self.as_json:
            record = shown.record() | record_of_tests(shown.tests) | record_of_exports(shown.exports)
            record |= {key: worded(record[key]) for key in ("skipped", "failed", "verdict") if key in record}
            after = {"column": column, "file_notes": notes, "python": python}
            self._write_files(shown, column, file_notes=notes, reword=worded)
            return json_text(context | record | {key: value for key, value in after.items() if value is not None})
        blocks = [
            as_text(notes or []),
            as_text(list(map(worded, shown.opening()))),
            "\n".join(shown.histogram()),
            as_text(list(map(worded, shown.closing()))),
            as_text(parts_of_tests(shown.tests)),
            text_of_exports(shown.exports) or (python and f"In Python, after `import estimand as es`:\n{python}"),
        ]
        self._write_files(shown, column, file_notes=notes, reword=worded)
        return "\n\n".join(filter(None, blocks))


@dataclass(frozen=True)
class GroupedOutput(Output):
    """For a command that takes --by."""

    table: Annotated[Path | None, option("FILE.xlsx", "Write a row for each group or column; or as CSV.")] = None

    def _write_files(self, shown: Any, column: str | None, **about_file: Any) -> None:
        if self.table:
            shown.write_table(self.table)
        super()._write_files(shown, column, **about_file)


def tell_of_rows(path: Path, advice: str) -> None:
    guard = ", so only you may read it" if is_private(path) else ""
    tell(f"{path} holds values from the rows{guard}; {advice}")
