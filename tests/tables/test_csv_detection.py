"""Detecting the separator, the header, the titles and the null markers of a CSV file."""

import csv
import io

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import put, schema
from tests.support.tables import convert_batches, converted, expected, write_files
from tfr_beam import DataError
from tfr_beam.analysis.criteria import Criteria
from tfr_beam.cli.messages import with_flags
from tfr_beam.schema.layout import Key
from tfr_beam.schema.sources import as_layout
from tfr_beam.tables import csv_chunks, source, text
from tfr_beam.tables.csv_dialect import CsvOptions
from tfr_beam.tables.csv_source import CsvSource
from tfr_beam.tables.source import Wishes


@pytest.fixture
def read_csv(tmp_path):
    """Return a function that converts files, in whose text ` / ` is a line break."""

    def read(*contents, wishes=None, **options):
        files = write_files(tmp_path, "csv", *(content.replace(" / ", "\n") + "\n" for content in contents))
        return converted(CsvSource(files, None, CsvOptions(**options)), wishes)

    return read


def build_rows(names, *rows):
    return expected(
        *({name: cell for name, cell in zip(names, row, strict=True) if cell is not None} for row in rows)
    )


@pytest.mark.parametrize(
    "content",
    [
        "0,great movie / 1,bad movie / 0,ok film",
        "0,great movie / 0.5,bad movie",
        "0,1 / 5,6",
        "0,1 / 1,2.718 / 2,7.389",
        "1,2,3 / 4,5,6",
        "1,2,3 / 4.5,5.5,6.5",
        "0,1,2 / 3,4,5",
        "0,1,2,3,4 / 5,6,7,8,9",
        "1,2,3,4,5 / 2,1,3,5,4",
        "0 / 5 / 6",
        "Ann,1990,2000 / Bo,1985,2010",
        "ham,hello / spam,buy now / ham,see you",
        "ham / spam / ham",
        "img1.jpg,cat / img2.jpg,dog / img10.jpg,fox",
        "1::F::25::10 / 2::M::56::16 / 3::M::25::15",
        "1.5 2.5 / 3.5 4.5",
    ],
)
def test_detect_header_first_row_of_data_is_refused(read_csv, content):
    with pytest.raises(DataError, match=r"row 1 looks like data.*`header_row=`.*`columns=`"):
        read_csv(content)


@pytest.mark.parametrize(
    ("rows", "index"),
    [
        ([[0.5, 1.0, 2.5], [1.5, 2.0, 3.0]], False),
        ([[0.5, 1.0], [1.5, 2.0]], False),
        ([[0.5], [1.5]], False),
        ([[0.5, 1.5, 1], [1.5, 2.5, 0]], False),
        ([[5, "a"], [6, "b"]], True),
        ([[0, 0, 9, 255, 3], [1, 0, 0, 7, 7]], False),
    ],
)
def test_detect_header_pandas_default_names_stay_a_header(read_csv, rows, index):
    names = ["column_1"] * index + list(map(str, range(len(rows[0]))))
    values = ([number] * index + row for number, row in enumerate(rows))
    assert read_csv(pandas.DataFrame(rows).to_csv(index=index))[:2] == (build_rows(names, *values), [])


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a::b::c / 1::F, or M::25 / 2::x:y::", {}, [(1, "F, or M", 25), (2, "x:y", None)]),
        ("1::A|B::2 / 3::C|D::4", {"columns": "abc"}, [(1, "A|B", 2), (3, "C|D", 4)]),
        ("a\x01b\x01c / 1\x01x y\x012", {}, [(1, "x y", 2)]),
        ("a b c / 1.25 0.5  0.75 /  2 \t3 4 ", {}, [(1.25, 0.5, 0.75), (2.0, 3.0, 4.0)]),
        ('a b c / 1.5 0.5 "x y" / 2.5 1.5 z', {}, [(1.5, 0.5, "x y"), (2.5, 1.5, "z")]),
        ("a    b     c / Ann  Rome  x / Bo   Oslo  y", {}, [("Ann", "Rome", "x"), ("Bo", "Oslo", "y")]),
        ("1 Ann x / 2 Bo y", {"columns": "abc"}, [(1, "Ann", "x"), (2, "Bo", "y")]),
        ("# a comment line here / 1 2 3", {"columns": "abc", "separator": "whitespace"}, [(1, 2, 3)]),
        ('a b c / x\t"y ""z"""  5"', {"separator": "whitespace"}, [("x", 'y "z"', '5"')]),
        ("a b c / x  z", {"separator": " "}, [("x", None, "z")]),
        ('a|~|b|~|c / x|y|~|"z|~|"|~|1', {"separator": "|~|"}, [("x|y", "z|~|", 1)]),
        ('a§b§c / "x§y§1', {"separator": "§", "quoting": False}, [('"x', "y", 1)]),
        ("a, b, c / 1, Oslo, 5 / 2, Lima,", {}, [(1, "Oslo", 5), (2, "Lima", None)]),
        ('a, b, c / 1, Oslo, "gift, wrapped"', {}, [(1, "Oslo", "gift, wrapped")]),
        ('a, b, c / 1,, "x;y;z,w" / 2, " v " , u', {}, [(1, None, "x;y;z,w"), (2, " v ", "u")]),
        ("a,b,c / 1, Oslo, x / 2, Lima, y", {}, [(1, "Oslo", "x"), (2, "Lima", "y")]),
        ("a, b, c / 1, Oslo,x / 2, Lima, y", {}, [(1, "Oslo", "x"), (2, "Lima", "y")]),
        ("a,b,c / 1, Oslo,x / 2,Lima,y", {}, [(1, " Oslo", "x"), (2, "Lima", "y")]),
        ("a; b; c / 1,5; x; y", {}, [(1.5, "x", "y")]),
    ],
)
def test_detect_dialect_gives_the_true_cells(read_csv, content, options, rows):
    assert read_csv(content, **options)[:2] == (build_rows("abc", *rows), [])


@pytest.mark.parametrize(
    "content",
    [
        "full name / Ann Lee / Bo Kim",
        "street address / 12 Main St / 14 Elm St",
        "created at / 2020-01-01 10:00:00 / 2020-01-02 11:00:00",
        "pixels / 1 2 3 / 4 5 6",
        "symbol / std::vector / std::map",
        "url / https://example.com/a / https://example.com/b",
    ],
)
def test_detect_dialect_one_column_of_text_is_not_split(read_csv, content):
    name, *cells = content.split(" / ")
    assert read_csv(content)[:2] == (expected(*({name: cell} for cell in cells)), [])


@pytest.mark.parametrize(
    ("content", "separator"), [("name age / Ann 30", "whitespace"), ("name:age / Ann:30", ":")]
)
def test_detect_dialect_ambiguous_separator_is_refused_with_working_remedies(read_csv, content, separator):
    with pytest.raises(DataError, match=f"`separator=` {separator} to split its rows, or `separator=` , "):
        read_csv(content)
    assert read_csv(content, separator=separator)[0] == expected({"name": "Ann", "age": 30})
    assert read_csv(content, separator=",")[0] == expected(dict([content.split(" / ")]))


CELLS = st.lists(st.sampled_from(['"', ",", "::", " ", "\t", "\n", "\r\n", "é"]), max_size=4).map("".join)


@settings(max_examples=100, derandomize=True)
@given(st.lists(CELLS, min_size=1, max_size=20), st.sampled_from(["::", ", ", " \t "]), st.integers(1, 300))
def test_normalized_dialect_in_chunks_of_any_size_gives_the_cells(tmp_path_factory, cells, separator, size):
    def quote(cell):
        csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_ALL).writerow([f"{cell}x{cell}"])
        return buffer.getvalue().removesuffix("\r\n")

    lines = [f"n{separator}s", *(f"{index}{separator}{quote(cell)}" for index, cell in enumerate(cells))]
    files = write_files(tmp_path_factory.mktemp("csv"), "csv", "\r\n".join(lines))
    options = CsvOptions(separator.strip() or "whitespace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BATCH_BYTES", size)
        patch.setattr(text, "READ_BYTES", size + 3)
        patch.setattr(csv_chunks, "HEAD_BYTES", 200)
        actual = converted(CsvSource(files, None, options))[:2]
    assert actual == (build_rows("ns", *((index, f"{cell}x{cell}") for index, cell in enumerate(cells))), [])


def test_normalized_dialect_bad_row_keeps_its_stored_bytes(read_csv):
    rows, bad, _ = read_csv('a::b / 1::x / 2::"y"z / 3 / 4::w / 5::"open')
    assert rows == build_rows("ab", (1, "x"), (4, "w"))
    assert [(record.row, record.data) for record in bad] == [
        (3, b'2::"y"z\n'),
        (4, b"3\n"),
        (6, b'5::"open\n'),
    ]


def test_bad_row_advice_names_the_quoting_flag(read_csv, monkeypatch):
    [bad] = read_csv('a,b / 1,2 / 1,"x')[1]
    assert with_flags(bad.reason).endswith("give --quoting false")
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    with pytest.raises(DataError) as error:
        read_csv('a,b / 1,2 / 1,"' + "x" * 200)
    assert with_flags(str(error.value)).endswith("give --quoting false")


def test_open_tables_row_over_the_limit_is_not_scanned_for_the_dialect(read_csv, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1 << 20)
    head_sizes, detect_header = [], csv_chunks.detect_header
    monkeypatch.setattr(
        csv_chunks, "detect_header", lambda *args: head_sizes.append(len(args[1])) or detect_header(*args)
    )
    with pytest.raises(DataError, match="over 1 MiB"):
        read_csv("a,b / 1," + "x" * (3 << 20))
    assert head_sizes == [len("a,b\n1")]


@pytest.mark.parametrize(
    "titles",
    ["Report", "Our members,,", "Report,, / ", "Report / Made on Monday, by us", "Report / Name,A,B"],
)
def test_columns_option_title_rows_are_skipped(read_csv, titles):
    rows, bad, notes = read_csv(f"{titles} / Ann,1,2 / Bo,3,4", columns=["name", "a", "b"])
    assert (rows, bad) == (build_rows(["name", "a", "b"], ("Ann", 1, 2), ("Bo", 3, 4)), [])
    assert "title row" in notes[1]


def test_columns_option_leading_data_is_never_a_title(read_csv):
    assert read_csv("Ann,, / Bo,3,4", columns="abc")[0] == build_rows(
        "abc", ("Ann", None, None), ("Bo", 3, 4)
    )
    assert read_csv("1,, / 2,3,4", columns="abc")[0] == build_rows("abc", (1, None, None), (2, 3, 4))
    assert [record.row for record in read_csv("Ann,1 / Bo,3,4", columns="abc")[1]] == [1]
    assert [record.row for record in read_csv("a,b / c,d", columns="abc")[1]] == [1, 2]


def test_columns_option_header_in_the_file_is_refused_with_working_remedies(read_csv):
    content = "name,age / Ann,30"
    with pytest.raises(DataError, match=r"row 1 looks like a header.*`header_row=` 1 .*`header_row=` 0"):
        read_csv(content, columns="ab")
    assert read_csv(content, columns="ab", header_row=1)[0] == build_rows("ab", ("Ann", 30))
    assert read_csv(content, columns="ab", header_row=0)[0] == build_rows(
        "ab", ("name", "age"), ("Ann", "30")
    )


def test_detect_header_row_of_units_is_refused_with_a_working_remedy(read_csv):
    content = "name,mass / ,kg / a,1 / b,2 / c,3"
    with pytest.raises(DataError, match="row of units, give `header_row=` 2 and `columns=`"):
        read_csv(content)
    assert read_csv(content, header_row=2, columns="ab")[0] == build_rows("ab", ("a", 1), ("b", 2), ("c", 3))


@pytest.mark.parametrize("cell", ["Total", "#DIV/0!", "about 3", "3-"])
def test_summary_names_the_cell_that_makes_a_numeric_column_text(read_csv, cell):
    rows, _, notes = read_csv(f"x,y / 1,a / 2,b / {cell},c")
    assert rows == build_rows("xy", ("1", "a"), ("2", "b"), (cell, "c"))
    assert f"is text because of '{cell}'" in notes[-1]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        ("NA,NA,NA,1.5,2.5", {}, [None, None, None, 1.5, 2.5]),
        ('n/a,#N/A,NULL,none, nA ,"NA",7', {}, [None] * 6 + [7]),
        ("NA,123456789.0", {}, [None, 123456789]),
        ("NA,NaN,1", {}, [None, np.nan, 1.0]),
        ("NA,None", {}, ["NA", "None"]),
        ("NA,NaN", {}, ["NA", "NaN"]),
        ("NA,1,EU", {}, ["NA", "1", "EU"]),
        ("NAN1,1", {}, ["NAN1", "1"]),
        ("?,-999,nan,1", {"null_values": ("?", "-999", "NaN")}, [None, None, None, 1]),
        ("NA,1", {"null_values": ("?",)}, ["NA", "1"]),
        ("NA,1", {"null_values": ("", "")}, ["NA", "1"]),
    ],
)
def test_null_markers_are_absent_only_among_numbers(read_csv, cells, options, values):
    lines = [f"a,{cell}" for cell in cells.split(",")]
    rows = build_rows("sx", *(("a", value) for value in values))
    assert read_csv(" / ".join(["s,x", *lines]), **options)[:2] == (rows, [])
    assert read_csv(*(f"s,x / {line}" for line in lines), **options)[:2] == (rows, [])


@pytest.mark.parametrize("options", [{}, {"null_values": ("-1", "NA")}])
def test_null_markers_with_a_schema_are_absent_and_counted(tmp_path, options):
    files = write_files(tmp_path, "csv", f"s,x\nNA,{options.get('null_values', ['NA'])[0]}\nNA,2\n")
    layout = as_layout(schema("feature { name: 's' type: BYTES } feature { name: 'x' type: INT }"))
    csv_source = CsvSource(files, None, CsvOptions(**options), gives_all_types=True)
    assert converted(csv_source, Wishes(layout))[:2] == (build_rows("sx", ("NA", None), ("NA", 2)), [])
    assert convert_batches(csv_source, Wishes(layout))[0][0].null_marker_counts == {Key("x"): 1}


def test_summary_text_column_is_named_by_its_first_cell_that_is_no_marker(read_csv):
    assert "because of 'many'" in read_csv("x / NA / 1 / 2 / many")[2][-1]


@pytest.mark.parametrize(("select", "is_named"), [("TRY_CAST(x AS INT) AS x", False), ("x AS y", True)])
def test_summary_names_a_text_column_only_if_it_is_written_as_text(read_csv, select, is_named):
    notes = read_csv("x / 1 / 2 / many", wishes=Wishes(criteria=Criteria.of(select=select)))[2]
    assert any("is text" in note for note in notes) == is_named


def test_to_tfrecord_separator_and_null_values_flags(tmp_path, convert):
    path = put(tmp_path / "a.csv", "s<>x\n?<>?\nb<>-\nc<>?\nd<>1.5\n")
    result = convert(path, "--separator", "<>", "--null_values", "?,-")
    assert result.rows() == build_rows("sx", ("?", None), ("b", None), ("c", None), ("d", 1.5))
    assert "Read 3 null markers as absent, in 'x'" in result.said


@pytest.mark.parametrize("cell", ["if x:\n\treturn 1", 'say "a"\n\tb\r\nc\td'])
def test_detect_dialect_well_formed_tsv_quoting_is_kept(read_csv, cell):
    content = pandas.DataFrame({"a": ["py", "go"], "b": [cell, "ok"]}).to_csv(index=False, sep="\t")
    rows, bad, notes = read_csv(content.rstrip())
    assert (rows, bad) == (build_rows("ab", ("py", cell), ("go", "ok")), [])
    assert "quotes" not in str(notes)


@pytest.mark.parametrize(("quoting", "has_note"), [(None, True), (False, False)])
def test_summary_reports_quoting_that_was_disabled_automatically(read_csv, quoting, has_note):
    rows, _, notes = read_csv('a\tb / "Hi\t1 / a "b"\t2 / is 5"\t3', quoting=quoting)
    assert rows == build_rows("ab", ('"Hi', 1), ('a "b"', 2), ('is 5"', 3))
    assert any("quotes as text" in note for note in notes) == has_note


@pytest.mark.parametrize("cells", [["555 1234", "556 9876"], ["59.9 10.7"], ["1 2", "3  4", "5 6"]])
def test_detect_dialect_single_spaced_numbers_in_a_csv_file_are_refused(read_csv, cells):
    content = " / ".join(["phone number", *cells])
    with pytest.raises(DataError, match=r"could have one column, or 2 .*`separator=`"):
        read_csv(content)
    assert read_csv(content, separator=",")[0] == expected(*({"phone number": cell} for cell in cells))


def test_detect_dialect_single_spaced_numbers_in_a_txt_file_are_split(tmp_path):
    files = write_files(tmp_path, "txt", "a b\n1 2\n")
    assert converted(CsvSource(files, None, CsvOptions()))[0] == build_rows("ab", (1, 2))


def test_semicolon_file_points_that_may_all_group_thousands_are_refused(read_csv):
    content = "a;b / 1.500;x / 2.300;y"
    with pytest.raises(DataError, match=r"'1\.500' .* a decimal or thousands"):
        read_csv(content)
    layout = as_layout(schema("feature { name: 'a' type: FLOAT } feature { name: 'b' type: BYTES }"))
    assert read_csv(content, wishes=Wishes(layout))[0] == build_rows("ab", (1.5, "x"), (2.3, "y"))


@pytest.mark.parametrize(
    "contents",
    [
        ["a;b / 1.500;x / 1.25;x"],
        ["a;b / 1.500;x / 0.500;x"],
        ["a;b / 1.500;0.25"],
        ["a;b / 1,500;x / 2,300;x"],
        ["a,b / 1.500,x / 2.300,x"],
        ["a;b / 1.500;x", "a;b / 1.25;x"],
    ],
)
def test_csv_source_ordinary_decimals_are_not_refused_as_thousands(read_csv, contents):
    features, _ = read_csv(*contents)[0][0]
    assert features["a"] == expected({"a": 1.5})[0][0]["a"]


@pytest.mark.parametrize("values", [[1.5, None, 3.5], [None, "a", None], [None]])
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_csv_source_quoted_empty_row_of_one_column_is_a_record(read_csv, values, line_break):
    rows, bad, notes = read_csv(
        pandas.DataFrame({"x": values}).to_csv(index=False, lineterminator=line_break)
    )
    assert (rows, bad) == (build_rows("x", *([value] for value in values)), [])
    assert "Skipped 1 empty row" in notes[-1]  # The fixture appends a line break.


@pytest.mark.parametrize("cell", ['a "b" c', 'inch"'])
def test_bad_row_backslash_escaped_quote_names_a_working_remedy(read_csv, cell):
    content = 'a,b\n0,x\n1,"{}"'.format(cell.replace('"', '\\"'))
    [bad] = read_csv(content)[1]
    assert 'pandas.read_csv(path, escapechar="\\\\")' in bad.reason
    assert "`quoting=`" not in bad.reason
    rewritten = pandas.read_csv(io.StringIO(content), escapechar="\\").to_csv(index=False)
    assert read_csv(rewritten)[0] == build_rows("ab", (0, "x"), (1, cell))


@pytest.mark.parametrize(
    "content", ["# a b / 1.0e+00 2.0e+00 / 3.0e+00 4.0e+00", "a,b,c / 1.0,2.0 / 3.0,4.0"]
)
def test_detect_header_width_that_no_row_has_is_refused_with_a_working_remedy(read_csv, content):
    with pytest.raises(DataError, match=r"3 names.* 2 cells.*`columns=`.*`header_row=` 1"):
        read_csv(content)
    assert read_csv(content, columns="ab", header_row=1)[0] == build_rows("ab", (1.0, 2.0), (3.0, 4.0))
