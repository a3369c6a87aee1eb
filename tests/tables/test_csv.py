"""CSV and TSV, against Python's csv module and as people save them."""

import base64
import csv
import gzip
import io
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import RETRIED, TWO_PROCESSES, put
from tests.support.tables import converted, expected
from tfr_beam import DataError, Dataset
from tfr_beam.storage.filesystem import local_entry
from tfr_beam.tables import csv_chunks, source, text
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource

CLEAN = 'id,price,name\n1,2.5,Ann\n2,,"Lee; Bo, ""B"""\n3,-10,Zoë\n'
ROWS = expected(
    {"id": 1, "price": 2.5, "name": "Ann"},
    {"id": 2, "name": 'Lee; Bo, "B"'},
    {"id": 3, "price": -10.0, "name": "Zoë"},
)
SEMICOLONS = 'id;price;name\n1;2,5;Ann\n2;;"Lee; Bo, ""B"""\n3;-10;Zoë\n'
SAVED = {
    "clean": CLEAN,
    "CRLF and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and points": SEMICOLONS.replace("2,5", "2.5"),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "tabs": re.sub(r";(?! )", "\t", SEMICOLONS.replace("2,5", "2.5")),
    "titles": "Report,,\nMade on Monday, by us\n\n" + CLEAN,
    "empty rows": CLEAN.replace("Ann\n", "Ann\n\n,,\n  \n") + ',"",\n\n',
    "all quoted": CLEAN.replace("1,2.5,Ann", '"1","2.5","Ann"').replace("2,,", '"2","",'),
    "spaces around numbers and names": CLEAN.replace("id,price", "id, price ").replace("1,2.5", " 1 , 2.5"),
    "a separator after each row": CLEAN.replace("\n", ",\n"),
    "the same but for the header": CLEAN.replace("\n", ",\n").replace("name,", "name"),
    "a space after each separator": CLEAN.replace(",", ", ").replace("Bo,  ", "Bo, "),
    "a null marker": CLEAN.replace("2,,", "2,n/a,"),
    "mixed line breaks": CLEAN.replace("Ann\n", "Ann\r\n"),
    "exponents": CLEAN.replace("2.5", "2.50E+00"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(*contents, encoding=None, **options):
        files = [local_entry(str(put(tmp_path / f"{n}.csv", its))) for n, its in enumerate(contents)]
        return converted(CsvSource(files, encoding, CsvOptions(**options)))

    return read


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(read, form):
    rows, bad, notes = read(SAVED[form])
    assert (rows, bad) == (ROWS, [])
    assert ("'Report,,'" in str(notes)) == (form == "titles") and ("5 empty rows" in str(notes)) == (
        form == "empty rows"
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1 -0 9223372036854775807 -9223372036854775808", [1, 0, 2**63 - 1, -(2**63)]),
        ("1 .5 2. -1e3 +1.5E-2 1e-400", [1.0, 0.5, 2.0, -1000.0, 0.015, 0.0]),
        ("1 NaN inf -Infinity", [1.0, math.nan, math.inf, -math.inf]),
        *((cells, cells.split()) for cells in ("1 007", "1 9223372036854775808", "1 -9223372036854775809")),
        *(
            (f"1 {cell}", ["1", cell])
            for cell in ("+49", "0x1F", "1_0", "1e", "-", ".", "1.2.3", "NAs", "01.5")
        ),
        *((cells, cells.split()) for cells in ("Nan inf", "2020-01-02 2020-01-03", "true false", "1:30 1,5")),
    ],
    ids=str,
)
def test_what_is_a_number(read, cells, values):
    rows, bad, _ = read("n,x\n" + "".join(f'a,"{cell}"\n' for cell in cells.split()))
    assert (rows, bad) == (expected(*({"n": "a", "x": value} for value in values)), [])


CELLS = st.lists(st.sampled_from(['"', ",", ";", "\t", "\n", "\r\n", "é", " ", "1"]), max_size=4).map("".join)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(width=32), CELLS), min_size=1, max_size=30
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 300),
)
def test_what_pythons_module_writes_in_chunks_of_any_size(tmp_path_factory, rows, separator, quoting, size):
    rows = [(0, 0.5, "x"), *((n, x, f"{cell}x{cell}") for n, x, cell in rows)]
    csv.writer(buffer := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        [("n", "x", "s"), *rows]
    )
    file = local_entry(str(put(tmp_path_factory.mktemp("csv") / "a.csv", buffer.getvalue())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BATCH_BYTES", size)
        patch.setattr(text, "READ_BYTES", size + 3)
        patch.setattr(csv_chunks, "HEAD_BYTES", 200)
        found = converted(CsvSource([file], None, CsvOptions()))
    assert found[:2] == (expected(*(dict(zip("nxs", row, strict=True)) for row in rows)), [])


def test_headers(read):
    assert read(",a\n0,x\n")[0] == expected({"column_1": 0, "a": "x"})
    assert read("0,1\n5.5,6.5\n")[0] == expected({"0": 5.5, "1": 6.5})
    assert read("place,1990,2000\nx,5,6\n")[0] == expected({"place": "x", "1990": 5, "2000": 6})
    assert read("tags\na;b\nc\nd\n")[0] == expected({"tags": "a;b"}, {"tags": "c"}, {"tags": "d"})
    assert read("5.1,setosa\n4.9,other\n", columns=["x", "y"])[0][0] == expected({"x": 5.1, "y": "setosa"})[0]
    assert read("By,us\n0.5,0.9\n1,2\n", header_row=2)[0] == expected({"0.5": 1, "0.9": 2})
    assert read("", "a,b\n", "\n\n")[:2] == ([], [])
    assert read('a\tb\n"Hi" he said\t1\n"So\t2\n')[0] == expected(
        {"a": '"Hi" he said', "b": 1}, {"a": '"So', "b": 2}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("5.1,setosa\n4.9,other\n", "row 1 looks like data"),
        ("7,Ann,30\n8,Bo,40\n", "row 1 looks like data"),
        ("2020-01-01,a\n2020-01-02,b\n", "row 1 looks like data"),
        ("00123,a\n00456,b\n", "row 1 looks like data"),
        ("ham,a\nspam,b\nham,c\nham,d\n", "row 1 looks like data"),
        ("price\n1,5\n2,5\n", "row 1 .* a title or the header"),
        ("genres\nAction|Comedy\nDrama|War\n", "row 1 .* a title or the header"),
        ("city,land\nann,Paris,France\nbo,Rome,Italy\n", "row 1 .* a title or the header"),
        ("Source:,Census,\nname,age,city\nann,1,x\nbo,2,y\n", "so does the row after it"),
        ("a;b\nx;1.000\ny;12\n", "'1.000' .* a decimal or thousands"),
        ("a;b\n0,5;1.500\n", "'1.500' .* a decimal or thousands"),
        ("a,b,a\n1,2,3\n", "2 columns have the name 'a'"),
        ("a;b\n1,5;1\n1.234;1\n", "both a decimal comma, '1,5' in .*, row 2, and a point"),
        (CLEAN.encode("utf-16"), "`encoding=`"),
        (CLEAN.encode("utf-16-le"), "`encoding=`"),
        ("é,b\n1,2\n".encode("cp1252"), "`encoding=`"),
        (gzip.compress(CLEAN.encode())[:-5], "gzip stream is cut"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_names_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_what_is_not_ambiguous(read):
    assert read("genres\nA|B\nC|D\n", header_row=1)[0] == expected({"genres": "A|B"}, {"genres": "C|D"})
    assert read("Our members\nname,city\nAnn,Rome\n")[0] == expected({"name": "Ann", "city": "Rome"})
    assert read("a;b\n1,125;0,5\n2;1\n")[0] == expected({"a": 1.125, "b": 0.5}, {"a": 2.0, "b": 1.0})
    assert read("a, b\n1, x y\n2, \n")[0] == expected({"a": 1, "b": "x y"}, {"a": 2})
    assert len(read('t\tn\n"Hi\t1\no"k\t2\nis 5"\t3\n')[0]) == 3


def test_files_that_were_joined_or_cut(read):
    rows, [bad], _ = read("a,b\n1,2\na,b\n3,4\n")
    assert rows == expected({"a": 1, "b": 2}, {"a": 3, "b": 4}) and (bad.row, bad.reason) == (
        3,
        "it repeats the header",
    )
    with pytest.raises(DataError, match="share no column"):
        read("name,city\nAnn,Paris\n", "Bo,Rome\nCy,Oslo\n")


@pytest.mark.parametrize("cell", ["$2.50", "1,234.5", "(10)", "12%", "\u22123", "2,5"])
def test_formatted_numbers_are_text_and_are_named(read, cell):
    rows, _, notes = read(f'n,x\n1,"{cell}"\n')
    assert rows == expected({"n": 1, "x": cell}) and "'x' has numbers, but is text" in notes[-1]


def test_an_expression_never_sees_an_integer_changed(tmp_path, convert):
    path = put(tmp_path / "a.csv", "id\n9007199254740993\n0.5\n")
    assert "row 2" in convert(path, "--select=id::VARCHAR AS id", status=1).said


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding)[0] == ROWS


def test_bad_rows_have_their_file_row_and_bytes(tmp_path, convert):
    bad = {4: b"3\n", 5: b"4,1,2\n", 6: b'5,"a"b\n', 7: b"6,\xe9\n", 8: b"9007199254740993,b\n"}
    bad |= {9: b"1e300,b\n", 10: b"1e999,b\n", 12: b'8,"never closed\n9,b\n'}
    good = b'Title\nx,s\n0.5,"two\nlines"\n', b"7,b\n"
    path = put(tmp_path / "a.csv", good[0] + b"".join(list(bad.values())[:-1]) + good[1] + bad[12])
    assert f"{path}, row 4: it has 1 cell for 2 columns" in convert(path, status=1).said
    result = convert(path, salvage=True)
    assert result.rows() == expected({"x": 0.5, "s": "two\nlines"}, {"x": 7.0, "s": "b"})
    assert {its["row"]: base64.b64decode(its["data"]["b64"]) for its in result.letters} == bad
    assert "Read 10 records" in result.said and "Set aside 8 bad records" in result.said


def test_a_schema_or_a_cast_decides(tmp_path, convert):
    path = put(tmp_path / "a.csv", "zip,n,x\n1234,007,16777217\n5678,2.0,0.5\n1,many,1\n")
    kinds = {"zip": "BYTES", "n": "INT", "x": "FLOAT"}
    named = put(
        tmp_path / "schema", "".join(f"feature {{ name: '{k}' type: {v} }}" for k, v in kinds.items())
    )
    result = convert(path, "--schema", named, salvage=True)
    assert result.rows() == expected({"zip": "1234", "n": 7, "x": 2.0**24}, {"zip": "5678", "n": 2, "x": 0.5})
    assert [(its["row"], its["feature"]) for its in result.letters] == [(4, "n")]
    assert convert(path, "--select=x::FLOAT AS x", "--where=zip > 1").rows() == expected(
        {"x": 2.0**24}, {"x": 0.5}
    )


@pytest.mark.parametrize("flags", [(), RETRIED, TWO_PROCESSES])
def test_files_are_united_by_name_in_order(tmp_path, convert, small_parts, flags):
    put(tmp_path / "in/a.csv", "id,x\n" + "".join(f"{n},{n}\n" for n in range(900)))
    put(tmp_path / "in/b.tsv.gz", gzip.compress(b"y\tx\tid\nnew\t0.5\t900\n"))
    result = convert(tmp_path / "in", "--where", "y IS NOT NULL OR id % 2 = 0", "--num_shards=3", *flags)
    rows = [*({"id": n, "x": float(n)} for n in range(0, 900, 2)), {"id": 900, "x": 0.5, "y": "new"}]
    assert result.rows() == expected(*rows) and "Rounded to float32" not in result.said


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_type_that_changes_in_the_last_of_a_million_rows(tmp_path, convert, suffix):
    line, last = ("1,1\n", "1.5,few\n") if suffix == "csv" else ('{"a":1,"b":1}\n', '{"a":1.5,"b":"few"}\n')
    result = convert(put(tmp_path / f"a.{suffix}", "a,b\n" * (suffix == "csv") + line * 999_999 + last))
    table = Dataset(result.folder / "out").to_arrow()  # It refuses a feature of two kinds.
    assert table.num_rows == 10**6 and table.take([0, 999_999]).to_pydict() == {
        "a": [1.0, 1.5],
        "b": ["1", "few"],
    }
    assert re.search(r"'b' has numbers, but is text because of 'few' in .*, row 1,000,00[01]\n", result.said)


def test_a_line_past_the_limit(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(DataError, match="over 1 MiB, which is the limit; is a quote not closed"):
        read('a,b\n1,2\n1,"' + "3,4\n" * 600_000)
