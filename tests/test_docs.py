"""Every example in the manual runs, and prints what the manual says."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import estimand as es
from estimand.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}


def blocks(language, page):
    """Each block of code, and the block of text right after it, which is its output."""
    return re.findall(rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(code):
    return re.findall(r"(?m)(?:^|&& )estimand (.*)", code)


def is_excerpt(shown, printed):
    """Whether the two are the same but for spacing, where a line of `...` stands for the lines left out."""
    pieces = (re.escape(" ".join(piece.split())) for piece in re.split(r"(?m)^ *\.\.\.$", shown))
    return re.fullmatch(".*".join(pieces), " ".join(printed.split()))


@pytest.fixture
def _beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.usefixtures("_beside_the_examples")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks("python", page)])
def test_python_examples(page, capsys):
    names = {"__name__": "__main__"}
    for code, output in blocks("python", page):
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        assert not output or printed.split() == output.split(), printed


@pytest.mark.usefixtures("_beside_the_examples")
@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(code) for code, _ in blocks("sh", page))])
def test_shell_examples(page):
    for code, output in blocks("sh", page):
        printed = ""
        for line in commands(code):
            result = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
            assert result.exit_code == 0, (line, result.output)
            printed += result.output
        assert not output or is_excerpt(output, printed), printed


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?:::: estimand|`es)\.(\w+)", PAGES["docs/api.md"])
    assert set(es.__all__) - set(listed) == set()
