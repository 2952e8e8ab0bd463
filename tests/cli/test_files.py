import datetime
import decimal
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import estimand as es
from estimand.data.files import source
from estimand.data.files import workbook as workbooks
from estimand.data.files.options import FileError, Options
from estimand.data.files.table import FileTable

WEIGHTS = [1234.5, -3.25, 87.0]
CLEAN = "name,weight\na,1234.5\nb,-3.25\nc,87\n"


@pytest.fixture
def table(tmp_path):
    def read(contents, wanted=(), **options):
        path = tmp_path / "a [copy].dat"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return FileTable(str(path), Options(**options), wanted)

    return read


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def open_document(rows):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        return f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return file.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "mixed line ends": "name,weight\r\na,1234.5\nb,-3.25\rc,87",
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": "name;weight\na;1234,5\nb;-3,25\nc;87\n",
    "decimal commas everywhere": "size;weight\n1,5;1234,5\n2,5;-3,25\n3,5;87,0\n",
    "decimal commas in one column": "weight\n1234,5\n-3,25\n87\n",
    "commas in labels": 'name;weight\nLee, Ann;1234,5\nRoy, Bo;-3,25\n"a ""b"" c";87\n',
    "title with commas": "Weights, by name, 2024\nSite: North, East\n\nname\tweight\na\t1234.5\nb\t-3.25\nc\t87\n",
    "a semicolon in one cell": "id,weight,note\n1,1234.5,a;b\n2,-3.25,c\n3,87,d\n",
    "a tab in one cell": "id,weight,note\n1,1234.5,a\tb\n2,-3.25,c\n3,87,d\n",
    "bars in every row": "id,weight,tags\n1,1234.5,a|b\n2,-3.25,c|d\n3,87,e|f\n",
    "commas in every line": "Weights, 2024\nname, first;weight\na;1234,5\nb;-3,25\nc;87,0\n",
    "double-spaced": "name;weight\r\r\na;1234,5\r\r\nb;-3,25\r\r\nc;87\r\r\n",
    "padded with tabs": CLEAN.replace(",", ",\t"),
    "thousands points": "name;weight\na;1.234,5\nb;-3,25\nc;87\n",
    "thousands commas": 'name,weight\na,"1,234.5"\nb,-3.25\nc,87\n',
    "thousands spaces": "name;weight\na;1\u202f234,5\nb;\u22123,25\nc;87\n".encode("utf-8-sig"),
    "accounts": 'name,weight\na,"$1,234.50"\nb,($3.25)\nc,$87.00\n',
    "full width": "name,weight\na,\uff11\uff12\uff13\uff14.5\nb,3.25-\nc,87\n".encode("utf-8-sig"),
    "title": "Weights, by name\n\n" + CLEAN,
    "padded title": "Weights,\n,\n" + CLEAN,
    "details": "Year,2024\nSite,North\n\n" + CLEAN,
    "comments": "# one, two, three\n# four\n" + CLEAN,
    "header in a comment": "# name,weight\na,1234.5\nb,-3.25\nc,87\n",
    "footnote": CLEAN + "\nSource: the scales\n",
    "empty rows": "name,weight\n\na,1234.5\n,\n  \nb,-3.25\nc,87\n,\n",
    "stray spaces": " Name , WEIGHT \n a , 1234.5 \n b , -3.25\n c ,87 \n",
    "line break in a cell": 'name,weight\n"a\nand z",1234.5\nb,-3.25\n5" nail,87\n',
    "json lines": '{"weight": 1234.5}\n\n{"weight": "-3.25", "name": "b"}\n{"weight": 87}\n',
    "json columns": '{"weight": [1234.5, -3.25, 87]}',
    "parquet": pd.DataFrame({"weight": np.float32(WEIGHTS)}).to_parquet(),
    "ods": open_document([["Weights"], [], ["name", "weight"], *zip("abc", WEIGHTS, strict=True)]),
    # The same rows, written by xlwt.
    "xls": Path(__file__).with_name("weights.xls").read_bytes(),
    "workbook": workbook(About=[["Read me"]], Data=[["Title"], [], [None, "Weight"], *([None, w] for w in WEIGHTS)]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_is_saved(table, spelling):
    assert table(SPELLINGS[spelling], ["weight"]).column("weight").values.tolist() == WEIGHTS


@pytest.mark.parametrize("text", ["1234.5\n-3.25\n87", "1234.5, -3.25, 87\n", "1234,5 -3,25 87", "[1234.5, -3.25, 87]"])
def test_a_bare_list_keeps_its_first_number(table, text):
    assert table(text).column(None).values.tolist() == WEIGHTS


@pytest.mark.parametrize(
    ("encoding", "city", "name", "cities"),
    [("big5", "城市", "等待時間", ["台北", "高雄", "台中"]), ("gbk", "城市", "等待时间", ["北京", "上海", "广州"])],
)
def test_chinese_encodings(table, encoding, city, name, cities):
    text = f"{city},{name}\n" + "".join(f"{c},{w}\n" for c, w in zip(cities, WEIGHTS, strict=True))
    found = table(text.encode(encoding))
    assert found.column(name).values.tolist() == WEIGHTS
    assert found.column(city).values.tolist() == cities


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,1318.25\n", "line 5 looks like a total row"),
        ("weight\n1\n2\n3\n4\n10\n", "line 6 looks like a total row, since its weight is the sum"),
        (CLEAN + "d,12 kg\n", "line 5: weight is '12 kg', a number with text"),
        ("weight\n12 kg\n3 kg\n", "line 2: weight is '12 kg'"),
        ("weight\nabout 3\n1\n2\n5\n", "line 2: weight is 'about 3'"),
        ('name,weight\n"a\nb",1\n\n\nc,#DIV/0!\nd,3\n', "line 6: weight is '#DIV/0!'"),
        ('name,weight\na,"1,234"\nb,12\n', "line 2: weight is '1,234', which could be 1234 or 1.234"),
        ("name;weight\na;1.234\nb;2.500\n", "line 2: weight is '1.234', which could be"),
        ("weight\n1.200\n980\n", "line 2: weight is '1.200', which could be"),
        ("name;weight\na;1.5\nb;2,5\n", "line 3: weight is '2,5', whose decimal mark"),
        ("weight\n5%\n0.3\n", "line 3: weight is '0.3', without the %"),
        ("weight\n1_0\n2\n3\n", "line 2: weight is '1_0'"),
        ("weight\n<LOD\n2\n3\n", "line 2: weight is '<LOD', a limit"),
        (CLEAN + "d,1,5\n", "line 5 has more cells"),
        (CLEAN + "d,1\n" * 300 + "\ne,1,2,3,4\n", "line 306 has more cells"),
        ("name,weight,note\na,87,\nb,1,234,\nc,12,late\n", "line 3 seems to have a number that its own comma"),
        ("name,weight,note\na,87,\nb,1,5,\n", "line 3 seems"),
        ("name,weight,note\na,2,500.5,\nb,1,234,\n", "line 2 seems"),
        ("name,weight,\na,87,\nb,$1,234.50,\nc,5,\n", "line 3 seems"),
        ("weight,city,note\n87,Rome\n1,234,Oslo\n12,Bern\n", "line 3 seems"),
        ("name,weight,note\na,87,\nb,1,234\nc,12,\n", "line 3 seems"),
        ("name,weight,note\n" + "a,87,\n" * 300 + "b,1,234,\n", "line 302 seems"),
        (CLEAN + '"d,4\ne,5\n', "line 5 has a quotation mark"),
        (CLEAN + CLEAN, "line 5: weight is 'weight', which repeats the header"),
        ("weight\n2024-01-05\n2024-01-06\n", "dates are not numbers"),
        ("weight\n7:30\n25:10\n", "line 3: weight is '25:10', which is not a time of day"),
        ('{"weight": 1}\n\n{"weight": "x"}\n{"weight": 2}\n', "line 3: weight is 'x'"),
        ('{"weight": 1}\n{"weight": 2\n{"weight": 3}\n', "line 2 is not valid JSON"),
        (open_document([["weight"], [1], ["x"], [2]]), "row 3: weight is 'x'"),
        (SPELLINGS["xls"][:1000], "workbook"),
        (workbook(Data=[[], ["weight"], [1], ["x"], [2]]), "row 4: weight is 'x'"),
        (workbook(Data=[["weight"], [1], ["#DIV/0!"], [2]]), "row 3: weight is '#DIV/0!'"),
        (workbook(Data=[["weight"], [1.125], ["2,5"], [3]]), "row 3: weight is '2,5', whose decimal mark"),
        (",weight\na,12 kg\nb,13\nc,14\nd,15\n", "line 2: weight is '12 kg'"),
        ("weight,name\n1,a\n2,b\n3,c\n12 kg\n", "line 5: weight is '12 kg'"),
        ("weight\n1\n2\x003\n" + "4\n5\n" * 50, "line 3: weight is '2\ufffd3'"),
        ("weight\n101 202\n303 404\n", "line 2: weight is '101 202', which could be one number or several"),
        ("name,weight\na,1.1\nb,2.2\nc,11.6\nTotal 2024,15\n", "line 5 looks like a total row"),
        ("name,weight\na,1.1\nb,2.2\nc,4.3\nd,5.1\ne,2.2\n,15.0\n", "line 7 looks like a total row"),
        ("name,weight\nAll sites,7\na,1\nb,2\nc,4\n", "line 2 looks like a total row"),
        ("name,weight\n" + "a,1\n" * 600 + "North total,600\n" + "b,2\n" * 600, "line 602 looks like a total row"),
        ("weight\n1\n2\n4\n5\n8\n\n20\n4\n", "line 8 looks like a total row"),
        ("weight,Weight,weight\n1,2,3\n", "columns 1 and 3 are both named"),
        ("name,wieght\na,1\n", "did you mean 'wieght'"),
        ("name,weight\n", "no rows"),
        ("\n \n", "empty"),
        (gzip.compress(CLEAN.encode())[:-6], "damaged"),
        (bytes(range(256)) * 9, "not text"),
        (b"PK\x03\x04 and no more", "workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_is_in_doubt_is_refused_with_its_place(table, text, message):
    with pytest.raises(FileError, match=message):
        table(text, ["weight"]).column("weight")


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ('w\n"1,234"\n12\n', {"decimal": "."}, [1234, 12]),
        ('w\n"1,234"\n12\n', {"decimal": ","}, [1.234, 12]),
        ('v,w\n0.5,"1,234"\n1,12\n', {}, [1234, 12]),
        ("v;w\n0,5;1.234\n1;12\n", {}, [1234, 12]),
        ("w\n1\n-999.0\nlost\nN/A\n", {"missing": ("-999", "Lost")}, [1, np.nan, np.nan, np.nan]),
        ("v,w\n,kg\na,1\nb,2\nTotal,3\n", {"drop_lines": (range(2, 3), range(5, 6))}, [1, 2]),
        ("v,w\nShell,1\nTotal,3\n", {"keep_totals": True}, [1, 3]),
        ("# v w\n  1   2\n10 20\n", {"separator": " "}, [2, 20]),
        ("w\nw\n1\n2\n", {"header": 2}, [1, 2]),
        ("w\n19:42\n7:30 PM\n12:05:24 am\n24:00\n", {}, [19.7, 19.5, 0.09, 0]),
        (workbook(Data=[["w"], [datetime.time(19, 42)]]), {}, [19.7]),
        (workbook(Data=[["w"], [6], ["#N/A"]]), {}, [6, np.nan]),
        ('v,w\na,"9,999.0"\nb,2.5\nc,1e30\n', {"missing": ("9999", "1E+30")}, [np.nan, 2.5, np.nan]),
        ("v;w\na;-99,9\nb;2,5\n", {"missing": ("-99,9",)}, [np.nan, 2.5]),
        ("v\tw\n0,5\t1.234\n1\t12\n", {}, [1234, 12]),
        ("v,w\nDune,5\nAlien,4\nTotal Recall,6\n", {}, [5, 4, 6]),
        ("w\n5%\n17%\n8%\n", {}, [5, 17, 8]),
        ("w\n1\n2\n\x1a", {}, [1, 2]),
        ('# a\n\n# b\n{"w": 1}\n  // c\n{"w": 2}\n', {}, [1, 2]),
        ("v,w\na,1\nb,2.5\n".encode("utf-16-le"), {}, [1, 2.5]),
        ("w,pulse\n45,120\n51,\n38,115\n", {}, [45, 51, 38]),
        ("w,v\n1,2,\n3,456,\n", {}, [1, 3]),
        ("v,w\na,1,\nb,2\n", {}, [1, 2]),
        ("w,v\n1,234,\n3,\n", {"separator": ","}, [1, 3]),
        ("```csv\nw\n1\n2\n```\n", {}, [1, 2]),
        ("w\nTRUE\nno\n", {}, [1, 0]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_options_and_clues_settle_a_doubt(table, text, options, values):
    np.testing.assert_allclose(table(text, **options).column("w").values, values, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "options", "is_read"),
    [
        (CLEAN, {}, True),
        ('v,weight\na, 1e3 \nb,NA\nc,"-0.1"\nd,\ne,+.5\nf,0.30000000000000004\ng,007\n', {}, True),
        ("v;weight\na;1234,5\nb;-3,25\n", {"decimal": ","}, True),
        ("v;weight\na;1.234\nb;2,5\n", {"decimal": ","}, False),
        ('v,weight\na,"1,234.5"\nb,2\n', {}, False),
        ("weight\n1234,5\n-3,25\n87\n", {}, False),
    ],
)
def test_a_scan_reads_the_same_numbers_or_none(table, tmp_path, text, options, is_read):
    values = table(text, **options).column("weight").values
    try:
        scanned = es.fit(es.Normal(), es.scan(next(tmp_path.iterdir()), **options)["weight"])
    except es.DataError:
        assert not is_read
    else:
        assert scanned.params == pytest.approx({"mean": np.nanmean(values), "sd": np.nanstd(values)}, rel=1e-14)


def test_whatever_is_skipped_is_reported(table):
    found = table("A title\n\nv,w,z\n1,2,3\n4\n5,6,7\nSource: scales\n")
    assert [note.split(",")[0].split(";")[0] for note in found.notes] == [
        "Skipped line 1",
        "Skipped the text below the table",
        "Line 5 ends early",
    ]


@pytest.mark.parametrize("first", ["12 kg", "~0.5", "1.5."])
def test_a_dirty_first_value_does_not_become_the_header(table, first):
    with pytest.raises(FileError, match="line 1"):
        table(first + "\n13\n14\n15\n").column(None)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("red\nblue\nred\nblue\n", "Read line 1 as the header"),
        ("1,oops\n2,13\n3,14\n4,15\n", "Read line 1 as the header"),
        ('v,w\na,1\n",2\n",3\nd,4\n', "A quoted cell runs on from line 3"),
    ],
)
def test_a_row_that_may_be_lost_is_reported(table, text, note):
    assert [own.split(";")[0] for own in table(text).notes] == [note]


def test_midnight_in_a_workbook(table):
    book = workbook(Data=[["t"], [datetime.datetime(2024, 1, 1, 19, 30)], [datetime.datetime(2024, 1, 2)]])
    assert table(book).column("t", period=24).values.tolist() == [19.5, 0]


def decoded(contents):
    return b"".join(block.data for block in source.Text(iter([contents]), Options(), []).blocks()).decode()


NAMES = {
    "gbk": ["等待时间", "重量", "金额", "长度(米)"],
    "big5": ["重量", "溫度", "價格"],
    "cp932": ["温度", "待ち時間"],
    "cp949": ["시간", "가격"],
    "cp1252": ["durée", "Größe", "año", "température °C", "prix €", "m²"],
    "cp1251": ["цена"],
    "cp1250": ["długość"],
}


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize(("encoding", "name"), [(encoding, name) for encoding in NAMES for name in NAMES[encoding]])
def test_one_name_tells_the_encoding(encoding, name, rows):
    text = f"id,{name}\n" + "".join(f"A{row},{row * 1.37:.2f}\n" for row in range(rows))
    assert decoded(text.encode(encoding)) == text


def test_a_letter_far_down_tells_the_encoding():
    text = "city,x\n" + "Bern,1.25\n" * 50_000 + "Zürich,2\n"
    assert decoded(text.encode("cp1252")) == text


def test_plain_ascii_is_not_taken_for_utf_16():
    assert decoded(b"w\n5%\n0.07\n8%") == "w\n5%\n0.07\n8%\n"


def test_a_common_label_is_no_total(table):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"op": rng.choice(["Total knee", "Hip", "Spine"], 900), "days": rng.integers(1, 9, 900)})
    assert table(frame.to_csv(index=False)).column("days").values.tolist() == frame["days"].tolist()


def test_numbers_can_be_names(table):
    assert table("Yields\n10 Yr,30 Yr\n1,2\n3,4\n", ["30 yr"]).column("30 yr").values.tolist() == [2, 4]
    assert table("country,2020,2021\na,1,2\nb,3,4\n", ["2021"]).column("2021").values.tolist() == [2, 4]
    assert table(pd.Series([1.5, 2.5]).to_csv()).column("0").values.tolist() == [1.5, 2.5]


def test_a_number_in_the_data_is_no_name(table):
    with pytest.raises(FileError, match="no column '12'"):
        table("name,w\na,11\nb,12\nc,13\nd,14\n", ["12"]).column("12")


def test_names_stay_text_in_queries(table):
    name = 'x"; select 1 as "y'
    assert table(pd.DataFrame({name: [1.5]}).to_parquet()).column(name).values.tolist() == [1.5]


def test_labels_are_the_same_however_accents_are_stored(table):
    found = table("city\nZ\u00fcrich\n Zu\u0308rich\nn/a\n".encode("utf-8-sig")).labels("city")
    assert found.tolist() == ["Z\u00fcrich", "Z\u00fcrich", None]
    assert set(
        table("city\nNew York\nNew\xa0York\nNew York\0\n\u200bNew York\n" + "New York\n" * 9, encoding="utf-8").labels(
            "city"
        )
    ) == {"New York"}


def test_limits(table, monkeypatch):
    with pytest.raises(FileError, match="line 2 is longer than 2 MiB"):
        table("w\n" + "1" * 3_000_000 + "\n2\n")
    with pytest.raises(FileError, match="17,000 columns"):
        table("a," * 16_999 + "a\n" + "1," * 16_999 + "1\n", separator=",", header=1)
    far = io.BytesIO()
    with zipfile.ZipFile(far, "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<worksheet><dimension ref="A1:XFD1048576"/>')
    with pytest.raises(FileError, match="XFD1048576"):
        table(far.getvalue())
    monkeypatch.setattr(workbooks, "MOST_WORKBOOK_BYTES", 1000)
    with pytest.raises(FileError, match="unpacks"):
        table(SPELLINGS["workbook"])
    monkeypatch.setattr(source, "MOST_BYTES", 1000)
    with pytest.raises(FileError, match="holds over"):
        table(gzip.compress(b"1\n" * 1000))


@pytest.mark.parametrize(
    "text",
    [
        "age,w,note\n20,160,late\n21,170\n22,180\n",
        "age,w\n20,160\n21,170,\n22,180\n",
        "id,w,rebate\n1,160,250\n2,170,\n3,180,\n",
        'w,paid,note\n160,"1,200",late\n170,"1,300"\n180,900\n',
    ],
)
def test_neighbouring_numbers_are_not_taken_for_a_cut_one(table, text):
    assert table(text).numbers("w").tolist() == [160, 170, 180]


def test_typed_cells_keep_their_digits_and_time_zone(table):
    ids = ["12345678901234567890", "12345678901234567891"]
    assert table(pd.DataFrame({"id": map(decimal.Decimal, ids)}).to_parquet()).labels("id").tolist() == ids
    found = table('{"at": "2020-01-02T03:30:00+02:00", "on": "01-02-2020"}\n')
    assert (found.numbers("at", period=24)[0], found.labels("on")[0]) == (3.5, "01-02-2020")
