"""A result for each group or column, with what the command adds to them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from estimand.cli.command import reworded
from estimand.cli.questions import Questions, answer_parts, answer_record, as_time, distribution_of
from estimand.cli.records import record_of, record_of_test
from estimand.cli.shown import Shown, estimates_record
from estimand.data.files.table import FileTable
from estimand.data.files.write import write_csv
from estimand.data.files.xlsx import write_xlsx
from estimand.errors import EstimationError
from estimand.report import terminal
from estimand.report.files import replacing
from estimand.results.ranking import FROM_ROWS
from estimand.results.result import Estimate, Heading, Part, entry_labels
from estimand.results.shown_level import showing_level
from estimand.tasks.groups.comparison import end_names, estimates_table
from estimand.tasks.groups.plain import key_text
from estimand.tasks.processes import map_in_processes

_MOST_GROUPS = 100
_ENDS = ("value", "low", "high")


def name_lines(result: Any, table: FileTable) -> None:
    """The reasons that groups failed name the file's lines, in a table, a report and a saved file too."""
    for index, reason in getattr(result, "reasons", {}).items():
        result.reasons[index] = result.failed[result.all_keys[index]] = table.with_lines(reason)
    for own in getattr(result, "descriptions", {}).values():
        for texts in (own.record or {}).get("skipped", {}), (own.record or {}).get("verdict", {}):
            words = {name: text for name, text in texts.items() if isinstance(text, str)}
            texts |= {name: reworded(table.with_lines(text), own.is_clock) for name, text in words.items()}


class GroupDigest(NamedTuple):
    """What the command shows of one group or column, as values that can come from another process."""

    answers: dict[str, Any]
    # Why there are none. A question may suit one column and not another.
    refusal: Exception | None
    is_beyond: bool
    is_clock: bool
    # The names of the answers that are times of day.
    times: set[str]
    record: dict[str, Any] | None


def digest(questions: Questions, with_record: bool, result: Any) -> GroupDigest:
    try:
        answers, is_beyond, refusal = questions.answers(result), bool(questions.beyond(result)), None
    except (ValueError, EstimationError) as error:
        answers, is_beyond, refusal = {}, False, error
    with showing_level(questions.confidence):
        record = Shown(result, Questions(), None).record() if with_record else None
    is_clock, times = terminal.is_clock(distribution_of(result)), questions.times(result) if answers else set()
    return GroupDigest(answers, refusal, is_beyond, is_clock, times, record)


def _digest_of(groups: Any, questions: Questions, key: Any) -> GroupDigest:
    return digest(questions, False, groups[key])


def _comparison_record(comparison: Any) -> dict[str, Any]:
    contrasts = [
        {"key": own.key, "versus": own.versus, "quantity": own.quantity, "kind": own.kind} | answer_record(own.estimate)
        for own in comparison.contrasts
    ]
    return {
        "differ": comparison.differ,
        "test": record_of_test(comparison.test) or None,
        "parameters": {name: record_of_test(test) for name, test in comparison.parameters.items()},
        "contrasts": contrasts,
        "notes": list(map(reworded, comparison.notes)),
    }


class ShownGroups(Shown):
    def __init__(self, groups: Any, questions: Questions) -> None:
        self.result, self.best, self.seen, self.fitted, self.is_clock = groups, groups, None, None, False
        self._digests: Mapping[Any, GroupDigest] = getattr(groups, "descriptions", {})
        if questions and not self._digests:
            found = map_in_processes(partial(_digest_of, groups, questions), list(groups), "estimates")
            self._digests = dict(zip(groups, found, strict=True))
        self.answers = {key: own.answers for key, own in self._digests.items() if own.answers}
        self._unanswered = {key: own.refusal for key, own in self._digests.items() if own.refusal}
        if self._unanswered and not self.answers:
            raise next(iter(self._unanswered.values()))

    def opening(self) -> list[Part]:
        return self.result.table_parts(_MOST_GROUPS)

    def _entries(self, key: Any) -> Iterator[tuple[str, Any]]:
        """A group's answers, with one number in each."""
        for name, own in self.answers.get(key, {}).items():
            for label, index in entry_labels(name, getattr(own, "value", own)).items():
                if isinstance(own, Estimate):
                    yield label, replace(own, **{end: np.asarray(getattr(own, end)).item(index) for end in _ENDS})
                else:
                    yield label, np.asarray(own).item(index)

    def _remarks(self) -> list[str]:
        named = {
            "From the rows themselves, since the fits miss the data": [
                key
                for key, answers in self.answers.items()
                if any(getattr(own, "method", None) == FROM_ROWS for own in answers.values())
            ],
            "Beyond the data, where only an assumed shape can place them": [
                key for key, own in self._digests.items() if own.is_beyond
            ],
        }
        notes = [f"{words}: {'; '.join(map(key_text, keys))}." for words, keys in named.items() if keys]
        return notes + [f"No estimates for {key_text(key)}: {error}." for key, error in self._unanswered.items()]

    def closing(self) -> list[Part]:
        rows = [
            ([key_text(key), name], _in_times(own) if name in self._digests[key].times else own)
            for key in self.answers
            for name, own in self._entries(key)
        ]
        return [Heading("Estimates"), estimates_table([self.result.unit, ""], rows), *self._remarks()] if rows else []

    def report_parts(self) -> Any:
        """Each section has its own answers, and the page begins with them all."""
        self.result.added = self.closing()
        return {key: answer_parts(own, self._digests[key].times) for key, own in self.answers.items()}

    def _record_of(self, key: Any) -> dict[str, Any]:
        """A column's is all that the command gives for it alone. A group's is its winner's."""
        record = self._digests[key].record if key in self._digests else None
        if record is None:
            own = self.result[key]
            record = record_of(getattr(own, "best", own))
        refusal = {"unanswered": reworded(str(self._unanswered[key]))} if key in self._unanswered else {}
        return {"key": key} | record | estimates_record(self.answers.get(key, {})) | refusal

    def record(self) -> dict[str, Any]:
        groups = self.result
        record = {"groups": list(map(self._record_of, groups)), "failed": groups.failed, "n_missing": groups.n_missing}
        if groups.comparison:
            record["comparison"] = _comparison_record(groups.comparison)
        if hasattr(groups, "left_out"):
            record["left_out"] = groups.left_out
            if groups.comparisons:
                record["comparisons"] = {name: _comparison_record(own) for name, own in groups.comparisons.items()}
        return record | ({"notes": groups.notes} if groups.notes else {})

    def _answer_columns(self) -> dict[str, Any]:
        keys = self.result.all_keys
        columns: dict[str, Any] = defaultdict(lambda: np.full(len(keys), np.nan))
        levels = np.full(len(keys), np.nan)
        for row, key in enumerate(keys):
            for name, own in self._entries(key):
                columns[name][row] = getattr(own, "value", own)
                for words, end in end_names(own).items():
                    columns[f"{name} {words.split()[-1]}"][row], levels[row] = end, own.level
        return columns | ({"interval level": levels} if np.isfinite(levels).any() else {})

    def write_table(self, path: Path) -> None:
        *columns, (last, reasons) = self.result.plain_table()
        reasons = np.array([why and reworded(why) for why in reasons], object)
        columns += [*self._answer_columns().items(), (last, reasons)]
        with replacing(path) as file:
            if path.suffix.lower() == ".xlsx":
                write_xlsx(file, {"Results": columns} | self._other_sheets())
            else:
                write_csv(file, [name for name, _ in columns], [[column for _, column in columns]])

    def _other_sheets(self) -> dict[str, Any]:
        """What has no place in a row for each group."""
        groups = self.result
        comparisons = getattr(groups, "comparisons", None) or (
            {groups.column: groups.comparison} if groups.comparison else {}
        )
        tests = [
            {"column": column, "the groups share": shared, "test": own.name}
            | {"statistic": own.statistic, "p-value": own.pvalue, "method": own.method}
            for column, found in comparisons.items()
            for shared, own in {"one distribution": found.test, **found.parameters}.items()
            if own
        ]
        contrasts = [
            {"column": column, "group": key_text(own.key), "versus": key_text(own.versus), "of": own.quantity}
            | {"kind": own.kind, "estimate": own.estimate.value}
            | end_names(own.estimate)
            for column, found in comparisons.items()
            for own in found.contrasts
        ]
        left_out = [{"column": name, "reason": why} for name, why in getattr(groups, "left_out", {}).items()]
        notes = [*groups.notes, *self._remarks(), *(note for own in comparisons.values() for note in own.notes)]
        sheets = {"Tests": tests, "Comparisons": contrasts, "Left out": left_out}
        sheets["Notes"] = [{"note": reworded(note)} for note in notes]
        return {
            title: [(name, [row.get(name) for row in rows]) for name in rows[0]]
            for title, rows in sheets.items()
            if rows
        }


def _in_times(answer: Any) -> Any:
    if not isinstance(answer, Estimate):
        return as_time(answer, answer)
    ends: dict[str, Any] = {end: as_time(own, answer) for end in _ENDS if np.isfinite(own := getattr(answer, end))}
    return replace(answer, **ends)
