import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from estimand.cli.main import app

EXAMPLES = Path(__file__).parents[2] / "examples"


class Command:
    """Runs estimand in a scratch folder that has the examples."""

    def _run(self, line, stdin):
        return CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False)

    def __call__(self, line, stdin=None):
        result = self._run(line, stdin)
        assert result.exit_code == 0, result.stderr
        self.stderr = result.stderr
        return result.stdout

    def json(self, line, stdin=None):
        return json.loads(self(line + " --json", stdin))

    def error(self, line, stdin=None):
        result = self._run(line, stdin)
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.output
        return result.stderr


@pytest.fixture
def estimand(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=lambda _, names: [n for n in names if ".csv" not in n])
    monkeypatch.chdir(tmp_path)
    return Command()
