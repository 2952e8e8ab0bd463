"""The command and a scan read a file alike, and no line goes astray."""

import csv
import io
import random
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import estimand as es
from estimand.data.files import source, spool
from estimand.data.files.dialect import Dialect
from estimand.data.files.load import read_cells
from estimand.data.files.options import FileError, Options
from estimand.data.files.source import Block, count_lines
from estimand.data.files.table import FileTable

LABELS = ["'s-Hertogenbosch", "Forli'", "#10", "a, b", 'the "old" one', "x;y", "Zürich", "two\r\nlines", "C# 5"]


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few rows meet every boundary, and go through the temporary file."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 256)
    monkeypatch.setattr("estimand.data.files.delimited._TYPICAL_CELL_BYTES", 0)
    monkeypatch.setattr("estimand.data.files.grid._HEAD_ROWS", 12)
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 500)


def scanned(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        scan = es.scan(path, **options)
        return scan.collect(), scan.notes


def simulated(rng):
    """A file as someone might have left it, with its rows and their lines."""
    separator, ending = rng.choice(",;\t| "), rng.choice(["\n", "\r\n", "\r"])
    quoting = csv.QUOTE_ALL if separator == " " else rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

    def written(*cells):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + ending

    text = rng.choice(["", f"# it's a 5\" gauge, old{ending}#{ending}"]) + written("town", "x", "n")
    rows, comments, untidiness = [], 0, rng.choice([0, 0.03, 0.2])
    for row in range(rng.randint(4, 90)):
        if row > 3 and rng.random() < untidiness:
            is_comment = rng.random() < 0.5
            text += "# " + written("old", 99.5, 7) if is_comment else rng.choice([" ", "\t", 2 * separator]) + ending
            comments += is_comment
        cells = [rng.choice(LABELS), rng.randint(-(10**6), 10**6) / 100, rng.randint(0, 9)]
        is_short = row > 12 and rng.random() < untidiness
        rows.append((len(re.findall(r"\r\n|\r|\n", text)) + 1, *cells[:2], np.nan if is_short else cells[2]))
        text += written(*cells[: 3 - is_short])
    return text, pd.DataFrame(rows, columns=["line", "town", "x", "n"]), comments


@pytest.mark.parametrize("seed", range(40))
def test_both_routes_give_the_rows_that_were_written(seed, tmp_path, small_blocks):
    text, expected, comments = simulated(rng := random.Random(seed))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    table, (frame, notes) = FileTable(str(path)), scanned(path)
    assert table.labels("town").tolist() == frame["town"].tolist() == expected["town"].tolist()
    for name in "xn":
        np.testing.assert_array_equal(table.numbers(name), expected[name])
        np.testing.assert_array_equal(frame[name], expected[name])
    assert [table.place(row) for row in range(len(table))] == [f"line {line}" for line in expected["line"]]
    assert [cell for batch in table.text_batches() for cell in batch["c0"].to_pylist()] == expected["town"].tolist()
    for own in (table.notes, notes):
        assert any("comment" in note for note in own) == bool(comments)


@pytest.mark.parametrize("seed", range(150))
def test_every_line_is_a_row_a_counted_skip_or_an_error(seed, tmp_path, small_blocks):
    rng = random.Random(seed)
    lines = ["id,x,note", *(f"r{row},{rng.random():.4f},ok" for row in range(60))]
    for _ in range(rng.randint(1, 3)):
        line = rng.randrange(14, len(lines))
        at = rng.choice([0, len(lines[line]), rng.randrange(len(lines[line]) + 1)])
        lines[line] = (
            lines[line][:at] + rng.choice(['"', '""', ",", "# ", "#", "\n", "\r", "'", "\0"]) + lines[line][at:]
        )
    (path := tmp_path / "a.csv").write_bytes(data := "\n".join([*lines, ""]).encode())
    try:
        found = read_cells(str(path), Options(), (), None)
    except FileError as error:
        assert re.match(r"line \d+ ", str(error))
        with pytest.raises(es.DataError, match=str(error)[:20]):
            scanned(path)
        return
    cells = [cell or "" for columns in found.rows() for column in columns for cell in column.to_pylist()]
    within_cells = sum(count_lines(cell.encode()) for cell in cells)
    skipped = found.grid.comments.count + found.grid.empty.count + found.grid.footnotes.count
    assert 1 + found.length + within_cells + skipped == count_lines(data)
    assert len(scanned(path)[0]) == found.length


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_the_fast_path_reads_what_the_plain_one_does(separator):
    rng, dialect, compared = random.Random(0), Dialect(separator), 0
    cells = ["", "a", " 1", "b ", '"c"', '""', '"d,\t e"', '"f\r\ng"', '"h""i"', '5"', "#", "# j", "é", ' "k"', '"l']
    for _ in range(1500):
        width = rng.randint(1, 3)
        lines = (
            separator.join(rng.choices(cells, k=rng.choice([width, width, 2]))) + rng.choice(["\n", "\r\n", "\r"])
            for _ in range(2)
        )
        data = "".join(lines).encode()
        if (batch := dialect.regular_batch(Block(5, count_lines(data), data), width)) is None:
            continue
        compared += 1
        padded = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        rows = [(line, row[:length]) for line, length, row in zip(batch.lines, batch.lengths, padded, strict=True)]
        plain = [(record.line, tuple(record.cells)) for record in dialect.records(data.decode(), 5)]
        assert [row for row in rows if "".join(filter(None, row[1])).strip()] == [
            row for row in plain if "".join(row[1]).strip()
        ]
    assert compared > 200
