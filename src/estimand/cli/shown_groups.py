"""A result for each group, with what the command adds to them."""

from pathlib import Path
from typing import Any

from estimand.cli.questions import Questions, answer_record
from estimand.cli.records import record_of
from estimand.cli.shown import Shown, estimates_record
from estimand.data.files.write import write_csv
from estimand.report.files import replacing
from estimand.results.ranking import FROM_ROWS
from estimand.results.result import Heading, Part, Table

_MOST_GROUPS = 100
_ENDS = {"value": "", "low": " low", "high": " high"}


class ShownGroups(Shown):
    def __init__(self, groups: Any, questions: Questions) -> None:
        self.result, self.best, self.seen, self.fitted, self.is_clock = groups, groups, None, None, False
        self._questions = questions
        self.answers = {key: questions.answers(groups[key]) for key in groups} if questions else {}

    def opening(self) -> list[Part]:
        return self.result.table_parts(_MOST_GROUPS)

    def closing(self) -> list[Part]:
        answers = [
            (key, name, answer_record(answer)) for key, own in self.answers.items() for name, answer in own.items()
        ]
        rows = [[str(key), name, *map(answer.get, _ENDS)] for key, name, answer in answers]
        unfitted = dict.fromkeys(str(key) for key, _, answer in answers if answer.get("method") == FROM_ROWS)
        notes = [f"From the rows themselves, since the fits miss the data: {', '.join(unfitted)}."] * bool(unfitted)
        beyond = dict.fromkeys(str(key) for key in self.answers if self._questions.beyond(self.result[key]))
        notes += [f"Beyond the data, where only an assumed shape can place them: {', '.join(beyond)}."] * bool(beyond)
        table = Table(["group", "", "estimate", "95% low", "95% high"], rows)
        return [Heading("Estimates"), table, *notes] if rows else []

    def record(self) -> dict[str, Any]:
        groups = self.result
        listed = [
            {"key": key} | record_of(getattr(own, "best", own)) | estimates_record(self.answers.get(key, {}))
            for key, own in groups.items()
        ]
        return {"groups": listed, "failed": groups.failed, "n_missing": groups.n_missing}

    def write_table(self, path: Path) -> None:
        frame = self.result.to_frame()
        for name in next(iter(self.answers.values()), ()):
            found = [answer_record(self.answers.get(key, {}).get(name)) for key in frame.index]
            for end, suffix in _ENDS.items():
                frame[name + suffix] = [own.get(end) for own in found]
        frame = frame.reset_index(allow_duplicates=True)
        with replacing(path) as file:
            write_csv(file, list(map(str, frame.columns)), [[column.to_numpy() for _, column in frame.items()]])
