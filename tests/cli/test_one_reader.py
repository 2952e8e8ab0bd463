"""The command and a scan read a file alike, and no line goes astray."""

import csv
import datetime
import io
import json
import random
import re
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import estimand as es
from estimand.data.files import source, spool
from estimand.data.files.dialect import Dialect
from estimand.data.files.load import read_cells
from estimand.data.files.options import FileError, Options
from estimand.data.files.source import LineBlock, count_lines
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
    written_rows, comments, untidiness = [], 0, rng.choice([0, 0.03, 0.2])
    for row in range(rng.randint(4, 90)):
        if row > 3 and rng.random() < untidiness:
            is_comment = rng.random() < 0.5
            text += "# " + written("old", 99.5, 7) if is_comment else rng.choice([" ", "\t", 2 * separator]) + ending
            comments += is_comment
        cells = [rng.choice(LABELS), rng.randint(-(10**6), 10**6) / 100, rng.randint(0, 9)]
        is_short = row > 12 and rng.random() < untidiness and separator != " "
        written_rows.append((len(re.findall(r"\r\n|\r|\n", text)) + 1, *cells[:2], np.nan if is_short else cells[2]))
        text += written(*cells[: 3 - is_short])
    return text, pd.DataFrame(written_rows, columns=["line", "town", "x", "n"]), comments


@pytest.mark.parametrize("seed", range(25))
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


@pytest.mark.parametrize("seed", range(60))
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
        if (batch := dialect.regular_batch(LineBlock(5, count_lines(data), data), width)) is None:
            continue
        compared += 1
        padded = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        fast = [(line, row[:length]) for line, length, row in zip(batch.lines, batch.lengths, padded, strict=True)]
        plain = [(record.line, tuple(record.cells)) for record in dialect.records(data.decode(), 5)]
        assert [row for row in fast if "".join(filter(None, row[1])).strip()] == [
            row for row in plain if "".join(row[1]).strip()
        ]
    assert compared > 200


def rows(line, count=8):
    return "".join(line(row) + "\n" for row in range(1, count + 1))


@pytest.fixture
def path(tmp_path):
    def write(contents, name="a.dat"):
        (target := tmp_path / name).parent.mkdir(exist_ok=True)
        target.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return str(target)

    return write


X = [row + 0.5 for row in range(1, 9)]
ORDINARY = {
    "write.table": '"x" "supp"\n' + rows(lambda i: f'"{i}" {i}.5 "V \\"C\\""'),
    "write.table with commas": '"x","dose"\n' + rows(lambda i: f'"{i}",{i}.5,2'),
    "write.table unquoted": "x supp\n" + rows(lambda i: f"{i} {i}.5 VC"),
    "NOAA": "# Free, as x is\n#\n# year month x\n" + rows(lambda i: f" 1958   {i:2}  {i}.5 "),
    "buoys": "#YY  MM x\n#yr  mo m/s\n" + rows(lambda i: f"2024 0{i}  {i}.5"),
    "savetxt": "# x\n" + rows(lambda i: f"{i}.5e+00"),
    "RDB": "# USGS\n#  a\tb\nagency_cd\tx\tx_cd\n5s\t14n\t10s\n" + rows(lambda i: f"USGS\t{i}.5\t"),
    "details": "Site,North\nYear,2024\n\nid,x\n" + rows(lambda i: f"{i},{i}.5"),
    "commented rows": "id,x\n" + rows(lambda i: f'#{i},{i}.5\n# 5" 99,999'),
    "pounds": ("job,x\n" + rows(lambda i: f"job {i},£{i}.5")).encode("cp1252"),
    "a category named Total": "part,x\n" + rows(lambda i: f"{'Dissolved' if i % 2 else 'Total'},{i}.5"),
    "a firm named Total": "rank,firm,x\n" + rows(lambda i: f"{i},{'Total' if i == 3 else 'Eni'},{i}.5"),
    "names in two cases": "X,x\n" + rows(lambda i: f"0,{i}.5"),
    "JSON names in two cases": rows(lambda i: f'{{"X": 0, "x": {i}.5}}'),
    "wide and sparse JSON": rows(lambda i: json.dumps({"x": i + 0.5, **{f"{i}-{k}": k for k in range(40)}})),
    "Parquet names in two cases": pd.DataFrame({"X": 0, "x": X}).to_parquet(),
    "an outlier with a remark": "id,y,x,note\n"
    + rows(lambda i: f"{i},{250.3 if i == 2 else 25.1},{i}.5,{'odd' * (i == 2)}"),
    "one wet day": "x,day,rain\n" + rows(lambda i: f"{i}.5,{i},{'120' * (i == 1)}"),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_files_need_no_options(kind, path):
    file = path(ORDINARY[kind])
    assert FileTable(file, wanted=["x"]).column("x").values.tolist() == scanned(file)[0]["x"].tolist() == X


REFUSED = [
    ("id,x\n" + rows(lambda i: f"a,{'ND' if i % 5 < 3 else i / 7}", 40), "line 2: x is 'ND', a limit"),
    ("id,x\n" + rows(lambda i: f"a,{'ND' if i < 900 else i}", 1000), "line 2: x is 'ND', a limit"),
    ("id,x\n" + rows(lambda i: f"a,USD {i}.50", 20), "line 2: x is 'USD 1.50', a number with text"),
    ("id,x\n" + rows(lambda i: f"a,{i}.5 mg/m3", 20), "line 2: x is '1.5 mg/m3', a number with text"),
    ('id,x\na,"1,234"\nb,12\n', "line 2: x is '1,234', which could be"),
    ("id,x,note\na,87,\nb,1,234\nc,12,late\nd,40,\n", "line 3 seems"),
    ("id,x,note\na,870,\nb,1,234\nc,2,120\nd,4,500\n", "line 3 seems"),
    ("id,x,note\na,2.5,\nb,1,234\nc,3.1,\n", "line 3 seems"),
    ("cost,x,note\n870,3,\n1,234,5\n120,4,\n", "line 3 seems"),
    ("sex,n,x\n" + rows(lambda i: f"m,{i},.5\nf,{i + 3},.4\nTotal,{2 * i + 3},.45"), "line 4 looks like a total row"),
    ("id,x\n" + rows(lambda i: f"a,{i}") + "Total,4.5\nSource: us\n", "line 10 looks like a total row"),
    ("id a x b\n" + rows(lambda i: f"{i} {'' if i == 3 else 3.5:3} {i}.5 100"), "line 4 has fewer cells than the 4"),
    ("id a x b\n" + rows(lambda i: f"r{i} {'' if i == 8 else 3.5:3} {i}.5 100"), "line 9 has fewer cells than the 4"),
    ("id a x b\n" + rows(lambda i: f"r{i} 3.5 {i}.5 100") + "Total 40\n", "line 10 looks like a total row"),
    ('id,x\n"a,1\nb,2\n"c",3\n', "line 2 has a quotation mark"),
    ('[{"x": 1},\n{"x": 2},', "does not end"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message[:30] for _, message in REFUSED])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_both_routes_refuse_alike(text, message, path):
    with pytest.raises(FileError, match=message):
        FileTable(path(text), wanted=["x"]).column("x")
    with pytest.raises(es.DataError, match=message) as caught:
        es.select(es.scan(path(text))["x"])
    assert "--" not in str(caught.value).split("a.dat")[-1]


@pytest.mark.parametrize(
    "labels", [["New York", "San Jose"], ["Group 1", "Group 2"], ["E11.9", "I10.2"], list("ABC12")]
)
def test_labels_stay_labels(labels, path):
    found = FileTable(path("the label\n" + "\n".join(labels * 9))).column(None)
    assert (found.kind, found.values.tolist()) == ("labels", labels * 9)


def test_a_scan_can_keep_doubtful_measurements_as_text(path):
    file = path("x\n1.5\nND\n2.5\n")
    with pytest.warns(UserWarning, match="Read x as text, since line 3"):
        assert es.scan(file)["x"].collect().tolist() == ["1.5", "ND", "2.5"]
    assert es.fit(es.Categorical(), es.scan(file, labels=["x"])["x"]).dist.levels == ("1.5", "2.5", "ND")
    assert es.fit(es.Normal(), es.scan(file, na_values="ND")["x"]).n_missing == 1


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,x\n'b, c',1\nd,2\n", {"quotechar": "'"}),
        ('a,x\n"b,1\nd,2\n', {"quotechar": ""}),
        ("a,x\n%b,9\nc,1% why\nd,2\n", {"comment": "%"}),
        ("a,x\n# 1,1\n# 2,2\n", {"comment": ""}),
        ("a||x\nb||1\nc||2\n", {"sep": "||"}),
        ("5,6\n7,8\na,x\nb,1\nc,2\n", {"skiprows": 2}),
        ("a,x\n,kg\nb,1\nTotal,2\n", {"drop_lines": [2], "keep_totals": True}),
        ("重量,x\n甲,1\n乙,2\n", {"encoding": "gbk"}),
    ],
)
def test_scan_options(text, options, path):
    assert scanned(path(text.encode(options.get("encoding", "utf-8"))), **options)[0]["x"].tolist() == [1, 2]


def test_each_file_of_a_scan_speaks_for_itself(path, tmp_path):
    path("site,x\neast,1.5\n", "site=north/a.csv")
    path("x;site\n2,5;Zürich\n".encode("cp1252"), "site=north/b.csv")
    path("site,x\n", "site=north/c.csv")
    path("site,X\nwest,9\n", "site=north/d.csv")
    frame, notes = scanned(tmp_path)
    assert (frame["site"].tolist(), frame["x"].fillna(0).tolist()) == (["east", "Zürich", "west"], [1.5, 2.5, 0])
    assert "d.csv: It has no column x, which counts as missing." in notes
    assert any(note.startswith("c.csv: Skipped") for note in notes)
    path("a,1\nb,2\n", "site=north/e.csv")
    with pytest.raises(es.DataError, match=r"e\.csv has none of the columns"):
        es.scan(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_of_words_does_not_make_labels_of_the_others(path, tmp_path):
    path("x\n1.5\n2.5\n", "a.csv")
    path("x\nlost\nlost\n", "b.csv")
    with pytest.raises(es.DataError, match=r"b\.csv: x holds no numbers"):
        es.select(es.scan(tmp_path)["x"])


def test_workbook_durations_and_merged_cells(path):
    book = openpyxl.Workbook()
    for row in (["batch", "dose", "lap"], ["A", 5, 10.25], [None, None, 61.5], ["B", 7, 3600.125]):
        book.active.append([*row[:2], row[2] if row[2] == "lap" else datetime.timedelta(seconds=row[2])])
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("B2:B3")
    book.save(file := io.BytesIO())
    table = FileTable(path(file.getvalue()))
    assert (table.labels("batch").tolist(), table.keys("dose").tolist()) == (["A", "A", "B"], [5, 5, 7])
    assert 3600 * table.numbers("lap") == pytest.approx([10.25, 61.5, 3600.125], rel=1e-12)
    with pytest.raises(FileError, match="row 3: dose is merged"):
        table.numbers("dose")


def test_a_timestamp_keeps_its_zone(path):
    times = pd.to_datetime(["2024-01-01 19:30", "2024-07-01 19:30"]).tz_localize("America/New_York")
    assert FileTable(path(pd.DataFrame({"t": times}).to_parquet())).numbers("t", period=24).tolist() == [19.5] * 2


def test_json_is_read_across_blocks(path, small_blocks):
    records = [{"x": row + 0.5, "id": 10**25 + row, "at": {"n": row} if row % 3 else None} for row in range(60)]
    for text in (json.dumps(records), json.dumps(records, indent=1), "\r\n".join(map(json.dumps, records))):
        table = FileTable(path(text))
        assert table.names == ["x", "id", "at.n"]
        assert table.labels("id").tolist() == [str(10**25 + row) for row in range(60)]
        np.testing.assert_array_equal(table.numbers("at.n"), [row if row % 3 else np.nan for row in range(60)])
    assert table.place(59) == "line 60"


def test_late_cells_are_checked_as_early_ones_are(path, small_blocks):
    body = "id,x,note\n" + rows(lambda i: f"a,{50 + i % 7},", 300)
    assert FileTable(path((body + "Zürich,1,\n").encode("cp1252"))).labels("id")[-1] == "Zürich"
    for ending, message in (("b,1,234\n", "seems"), ("b,x1,\n", "x is 'x1'"), (",15903,\n", "total")):
        with pytest.raises(FileError, match=f"line 302.* {message}"):
            FileTable(path(body + ending)).numbers("x")


def test_labels_that_start_as_comments_do_can_be_rows(estimand, path):
    file = path("metric,x\n" + rows(lambda i: f"{'# of visits' if i % 2 else 'spend'},{i}.5"))
    line = f"fit {file} x --family normal --by metric"
    assert estimand.json(line)["file_notes"][0].endswith("if such lines are rows, give --comment ''.")
    assert scanned(file)[1][0].endswith("give comment=''.")
    assert [group["key"] for group in estimand.json(f"{line} --comment ''")["groups"]] == ["# of visits", "spend"]
    remarked = FileTable(path("metric,x\na,1.5\n# checked\nb,2.5\n"))
    assert remarked.notes == ["Skipped a comment in the table, at line 3."]


@pytest.mark.parametrize("text", ["# a;1.5\n# b;2.5\n", "g;x\n# a;1.5\n# b;2.5\n", "# a;1.5\nb;2.5\n"])
def test_the_way_to_keep_comments_is_named_wherever_they_stand(text, path):
    try:
        said = " ".join(FileTable(path(text)).notes)
    except FileError as error:
        said = str(error)
    assert "--comment ''" in said
    assert FileTable(path(text), Options(comment="")).numbers("2").tolist() == [1.5, 2.5]


@pytest.mark.parametrize("footnote", ["Provisional", "Source: survey 2024", "All values are simulated"])
def test_a_footnote_is_no_short_row_of_spaced_text(footnote, path):
    table = FileTable(path("id a b c x\n" + rows(lambda i: f"r{i} 1 2 3 {i}.5") + f"\n{footnote}\n"))
    assert table.numbers("x").tolist() == [row + 0.5 for row in range(1, 9)]
    assert table.notes == ["Skipped the text below the table, from line 11."]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_predict_gives_a_duration_back_as_one(unit, estimand):
    waits = pd.to_timedelta(["2 days 1.5 s", "10 min", None, "7 ms"]).as_unit(unit)
    pd.DataFrame({"wait": waits, "x": [1.0, 2, 3, 5]}).to_parquet("a.parquet")
    estimand("fit a.parquet x --family normal --save a.json")
    printed = pd.read_csv(io.StringIO(estimand("predict a.json a.parquet x")))["wait"]
    assert printed[0] == "48:00:01.5"
    assert pd.to_timedelta(printed).tolist() == waits.tolist()
