"""Reading delimited text: dialect detection, options, and errors that name their cause."""

import bz2
import csv
import gzip
import lzma
import re
from compression import zstd

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmix._io import read
from fastmix._io.csv import chunks, reader
from fastmix._io.csv.tokenizer import tokenize_chunk

NAN = np.nan
BASELINE = "größe,mass\n1.5,10\n-2.25,20\n3,45\n"
BASELINE_ROWS = [[1.5, 10], [-2.25, 20], [3, 45]]


@pytest.fixture(params=[chunks.BASE_CHUNK_CHARACTERS, 9], ids=["one chunk", "many chunks"])
def read_content(request, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "BASE_CHUNK_CHARACTERS", request.param)

    def write_and_read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return write_and_read


def collect_rows(source):
    return np.concatenate(list(source.map_blocks(lambda block: block.X)))


BASELINE_VARIANTS = {
    "baseline": BASELINE,
    "semicolons and decimal commas": BASELINE.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'größe,mass\n"1,5",10\n"-2,25",20\n3,45\n',
    "tabs": BASELINE.replace(",", "\t"),
    "pipes": BASELINE.replace(",", "|"),
    "space-aligned columns": " größe   mass\n   1.5     10\n -2.25     20 \n     3\t45\n",
    "single spaces": BASELINE.replace(",", " "),
    "trailing space": BASELINE.replace(",", " ").rstrip() + " ",
    "mixed tabs and spaces": BASELINE.replace(",", " ").replace("3 ", "3\t"),
    "aligned decimal commas": "größe mass\n1,5  10\n-2,25  20\n3  45\n",
    "spaces after commas": BASELINE.replace(",", ", "),
    "spaces before quotes": 'größe, "mass"\n1.5, "10"\n-2.25, "20"\n3, "45"\n',
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', BASELINE),
    "crlf": BASELINE.replace("\n", "\r\n"),
    "cr": BASELINE.replace("\n", "\r"),
    "no final newline": BASELINE.rstrip(),
    **{name: BASELINE.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"]},
    "title": "Weights of 3 birds\n\n" + BASELINE,
    "title without a blank line": "Birds\n" + BASELINE,
    "title padded by a spreadsheet": "Birds,\n,\n" + BASELINE,
    "title with the table's field count": "Old Faithful\n" + BASELINE.replace(",", " "),
    "metadata preamble": "Author,Jo\nVersion,2,beta\n\n" + BASELINE,
    "key-value preamble": "Author,Jo\nVersion,2\n" + BASELINE,
    "comments": "# made by a, b\n#\n" + BASELINE.replace("3,45", "# late\n3,45"),
    "savetxt": "# " + BASELINE,
    "savetxt with spaces": "# " + BASELINE.replace(",", " "),
    "excel sep directive": "sep=;\n" + BASELINE.replace(",", ";"),
    "units": BASELINE.replace("mass\n", "mass\ncm,kg\n"),
    "empty rows": BASELINE.replace("10\n", "10\n\n,\n   \n") + ",\n\n",
    "trailing separators": BASELINE.replace("\n", ",\n"),
    "trailing separators on rows": re.sub(r"(\d)\n", r"\1,\n", BASELINE),
    "trailing separator on header": BASELINE.replace("mass", "mass,"),
    "row index": ",größe,mass\n0,1.5,10\n4,-2.25,20\n7,3,45\n",
    "row index named by pandas": "Unnamed: 0,größe,mass\n0,1.5,10\n1,-2.25,20\n2,3,45\n",
    "write.table": '"größe" "mass"\n"1" 1.5 10\n"2" -2.25 20\n"3" 3 45\n',
    "text column": 'who,größe,mass\n"a,\nb",1.5,10\n5" nail,-2.25,20\n#fff,3,45\n',
    "date column": "größe,when,mass\n1.5,01.02.2024,10\n-2.25,2024-01-02,20\n3,1/2/24,45\n",
    "alternative number notations": "größe,mass\n+1.5,1e1\n−2.25,20.\n.3E1,045\n",
}


@pytest.mark.parametrize("content", BASELINE_VARIANTS.values(), ids=BASELINE_VARIANTS)
def test_dialect_variants_parse_to_baseline_rows(read_content, content):
    source = read_content(content)
    assert source.names == ("größe", "mass")
    assert_array_equal(collect_rows(source), np.array(BASELINE_ROWS), strict=True)


INTEGER_LINES = "".join(f"{i % 7},{i % 5}\n" for i in range(600))
FLOAT_LINES = "".join(f"{i}.5,{i}.25\n" for i in range(12))

INVALID_FILES = {
    "unparsable field": ("x,y\n1,2\n\n3,oops\n5,6\n", "line 4, column 'y': 'oops' is not a number"),
    "unparsable field in the first row": ("id,y\na,bad\nb,1\nc,2\n", "line 2, column 'y': 'bad'"),
    "unparsable field in a single column": ("y\n?\n1\n2\n", "line 2, column 'y': '?'"),
    "unparsable field without a header": ("1,oops\n3,4\n5,6\n", "line 1, column 2: 'oops'"),
    "unparsable field after a multiline field": ('t,y\n"a\nb",1\nc,2\nd,x\n', "line 5, column 'y'"),
    "frequent undeclared missing marker": ("x,y\n1,ND\n2,ND\n4,5\n", "missing=['ND']"),
    "unparsable field after the sample": (f"x,y\n{INTEGER_LINES}1,x\n", "line 602, column 'y'"),
    "words below sparse rows": (
        "a,b,c\n1.5,,\n\n1.5,,\nlow,,high\n" + 9 * "1,2,3\n",
        "line 5, column 'a': 'low'",
    ),
    "words below sparse labeled rows": (
        "t,b,c\nu,1.5,\nv,low,high\n" + 9 * "w,2,3\n",
        "line 3, column 'b': 'low'",
    ),
    "words below sparse rows without a header": (
        "1.5,,\nlow,mid,high\n" + 9 * "1,2,3\n",
        "line 2, column 1: 'low'",
    ),
    "words below missing values": ("a,b\nNA,NA\nlow,high\n" + 9 * "1,2\n", "line 3, column 'a'"),
    "point among counts": ("x\ty\n3.512\t219\n255\t844\n", "line 2, column 1: '3.512' could"),
    "point among counts after the sample": (
        "x\ty\n" + 600 * "219\t255\n" + "3.510\t844\n653\t1\n",
        "line 602, column 1: '3.510' could",
    ),
    "short row": ("x,y\n1,2\n3\n5,6\n", "line 3, column 2: the row has 1 field"),
    "short aligned row": ("x y z\n1 2 3\n4  5\n6 7 8\n", "line 3, column 3: the row has 2 fields"),
    "short first row": ("x,y\n1\n3,4\n5,6\n", "line 2, column 2: the row has 1 field"),
    "short first row without a header": ("1\n3,4\n5,6\n", "line 1, column 2"),
    "long row": ("x,y\n1,2\n3,4,5\n5,6\n", "line 3, column 3: the row has 3 fields"),
    "short header": ("x,y\n1,2,3\n7,5,6\n", "line 1: 2 names above rows of 3 fields"),
    "one column of decimal commas": ("x\n1,5\n7,25\n", "separator="),
    "unclosed quote": ('x,t\n1,a\n2,"b\n3,c\n', "line 3: a quote is not closed"),
    "ambiguous comma": ("x;y\n1,234;5\n2,500;6\n", "line 2, column 1: '1,234' could"),
    "ambiguous point": ("x;y\n1.234;5\n2.500;6\n", "decimal='.' or thousands='.'"),
    "mixed decimal marks": ("x;y\n1,5;2,5\n1.234;3\n", "line 3, column 'x': '1.234'"),
    "currency": ("x,y\n$1.50,1\n$2.50,2\n", "line 2, column 'x': '$1.50' is not a plain"),
    "percent": ("x,y\n15%,1\n25%,2\n", "line 2, column 'x'"),
    "infinity": ("x,y\n1,2\n3,-inf\n", "line 3, column 'y': the value is infinite"),
    "overflow": ("x,y\n1,2\n3,1e999\n", "line 3, column 'y': the value is infinite"),
    "labeled totals": (
        "t,y\na,1\nb,5\nTotal,6\n",
        "line 4: the last row appears to contain totals",
    ),
    "unlabeled totals": (
        f"x,y\n{FLOAT_LINES}72,69\n",
        "line 14: the last row appears to contain totals",
    ),
    "ambiguous header of years": (f"2019,2020\n{INTEGER_LINES}", "header=True or header=False"),
    "duplicate column name": ("x,x\n1,2\n", "columns 1, 2 are all named 'x'"),
    "only text": ("x,y\na,b\n", "no column to fit"),
    "only a header": ("x,y\n", "has no rows"),
    "empty": ("", "has no rows"),
    "workbook": (b"PK\3\4\x14\0\6\0\x08\0" + bytes(range(256)), "not in a supported format: CSV"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_error_names_the_cause(read_content, content, message):
    with pytest.raises(ValueError, match=r"^.*data\.csv.*" + re.escape(message) + r".*\Z"):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "options", "expected_names", "expected_rows"),
    [
        ("1,2\n3,4\n", {}, None, [[1, 2], [3, 4]]),
        ("a,NA,\nb,3,4\nc,5,6\n", {}, None, [[NAN, NAN], [3, 4], [5, 6]]),
        ("Site 1,5\nSite 2,7\n", {}, None, [[5], [7]]),
        ("id,x\nA 1 2,5\nB 3 4,6\n", {}, ("x",), [[5], [6]]),
        ("1,5 2,5\n3,5 4,5\n", {}, None, [[1.5, 2.5], [3.5, 4.5]]),
        ("x y z\n1 2 3\n# late\n#later\n4 5 6\n", {}, tuple("xyz"), [[1, 2, 3], [4, 5, 6]]),
        ("Birds\n\n1,2\n3,4\n", {}, None, [[1, 2], [3, 4]]),
        ("body mass\n1.5\n2\n", {}, ("body mass",), [[1.5], [2]]),
        ("body mass   age\n1.5   3\n2   4\n", {}, ("body mass", "age"), [[1.5, 3], [2, 4]]),
        (",0,1\n0,5,6\n1,7,8\n", {}, ("0", "1"), [[5, 6], [7, 8]]),
        ("x,y\n,NA\nnan,1\n2,#N/A\n", {}, ("x", "y"), [[NAN, NAN], [NAN, 1], [2, NAN]]),
        ("1,2\n3,4\n", {"header": True}, ("1", "2"), [[3, 4]]),
        ("2019,2020\n3,4\n", {"header": False}, None, [[2019, 2020], [3, 4]]),
        ("9,9\nx,y\n1,2\n", {"skip_rows": 1}, ("x", "y"), [[1, 2]]),
        ("9,9\nNA,NA\n1,2\n", {"skip_rows": 1}, None, [[NAN, NAN], [1, 2]]),
        ("x\n1,5\n7,25\n", {"separator": ";"}, ("x",), [[1.5], [7.25]]),
        ("x;y\n1,234;5\n", {"decimal": ","}, ("x", "y"), [[1.234, 5]]),
        ("x;y\n1.234,5;1.000\n", {"thousands": "."}, ("x", "y"), [[1234.5, 1000]]),
        ('x,y\n"1,234.5",2\n', {"thousands": ","}, ("x", "y"), [[1234.5, 2]]),
        ("x,y\n?,-999\n1,2\n", {"missing": ["?", "-999"]}, ("x", "y"), [[NAN, NAN], [1, 2]]),
        ("x;y\n1,5; -9,9\n1;2\n", {"missing": "-9,9"}, ("x", "y"), [[1.5, NAN], [1, 2]]),
        ("x,y\n1,2\nNA,NA\n,\n3,4\n", {}, ("x", "y"), [[1, 2], [NAN, NAN], [3, 4]]),
        ("x,X, y\n1,2,3\n", {"columns": ["X", "Y", "x"]}, ("X", "y", "x"), [[2, 3, 1]]),
        ("t,y\na,1\nb,5\nTotal,6\nSource: us\n\n", {"skip_footer": 2}, ("y",), [[1], [5]]),
        ("t,y\na,1\nTotal,6\n", {"skip_footer": 0}, ("y",), [[1], [6]]),
        ("вес\n1\n".encode("cp1251"), {"encoding": "cp1251"}, ("вес",), [[1]]),
        ("x,y,z\n1,oops,3\n4,5,6\n", {"columns": [" Z", 1]}, ("z", "x"), [[3, 1], [6, 4]]),
    ],
)
def test_detection_and_options_give_expected_table(
    read_content, content, options, expected_names, expected_rows
):
    source = read_content(content, **options)
    assert source.names == expected_names
    assert_array_equal(collect_rows(source), expected_rows)


COMMON_FIELDS = [
    "1",
    "-2.5",
    " 3.25 ",
    '"4.5"',
    "+.5e1",
    "6.",
    "",
    '""',
    "NA",
    "nan",
    "NULL",
    "-9.9",
]
EDGE_CASE_FIELDS = [
    " ",
    "Na",
    " NA",
    "inf",
    "1e999",
    "0x1F",
    "1_0",
    "1,5",
    "1.5.1",
    "−7",
    "true",
    "1 2",
]


@settings(max_examples=50)
@given(
    st.lists(st.tuples(*2 * [st.sampled_from(8 * COMMON_FIELDS + EDGE_CASE_FIELDS)]), max_size=4),
    st.sampled_from(".,"),
    st.sampled_from(["?", "-9.9", "3.25"]),
)
def test_float_fast_path_matches_string_parser(read_content, monkeypatch, rows, decimal, missing):
    def read_result_or_error():
        try:
            source = read_content(
                content, decimal=decimal, missing=missing.translate(mark_translation)
            )
        except ValueError as error:
            return str(error)
        return source.notes, collect_rows(source).tobytes()

    mark_translation = str.maketrans(".,", ".," if decimal == "." else ",.")
    lines = ["x;y", *4 * ["1.5;2.5"], *map(";".join, rows), "7;8"]
    content = "\n".join(lines).translate(mark_translation)
    fast_path_result = read_result_or_error()
    with monkeypatch.context() as patched:
        patched.setattr(reader, "tokenize_chunk", lambda *args: tokenize_chunk(*args[:2]))
        assert read_result_or_error() == fast_path_result


def test_read_wide_file_with_reordered_columns(read_content, rng):
    X, names = rng.integers(1000, size=(5, 3001)) / 8, [f"g{i}" for i in range(3001)]
    content = "\n".join(",".join(map(str, row)) for row in [names, *X.tolist()])
    assert_array_equal(collect_rows(read_content(content, columns=names[::-1])), X[:, ::-1])


def test_column_types_are_inferred_from_all_rows(read_content):
    source = read_content("x,y,z\n" + INTEGER_LINES.replace("\n", ",\n") + "1.5,1,7\n")
    assert_array_equal(collect_rows(source)[-2:], [[4, 4, NAN], [1.5, 1, 7]])


def test_pandas_default_header_and_row_index_are_not_data(read_content):
    with_header = read_content("0,1\n" + FLOAT_LINES)
    assert (with_header.names, with_header.n_rows) == (("0", "1"), 12)
    with_row_index = read_content("".join(f"{i},{i % 3}\n" for i in range(12)))
    assert_array_equal(collect_rows(with_row_index)[:, 0], np.arange(12) % 3)


def test_notes_list_omitted_columns_and_skipped_lines(read_content):
    source = read_content("Birds\n,kind,x,none\n1,a,5,\n\n2,b,6,\n3,7,8,\n")
    assert [re.sub(r"\S*data\.csv", "FILE", note) for note in source.notes] == [
        "Using 1 column: 'x'.",
        "Omitted column 1: it has no name, like a row index.",
        "Omitted column 'kind': it is text, apart from 1 number.",
        "Omitted column 'none': it is empty.",
        "Skipped 1 line above the table in FILE, ending with 'Birds'.",
        "Skipped 1 empty or comment line in FILE.",
    ]


def test_non_ascii_after_encoding_sample_is_decoded_as_utf_8(read_content, monkeypatch):
    monkeypatch.setattr("fastmix._io.csv.text_file.ENCODING_SAMPLE_BYTES", 12)
    [passthrough] = read_content("x,town\n1,Ulm\n2,Köln\n").read_passthrough_columns(["town"])
    assert passthrough["town"].to_pylist() == ["Ulm", "Köln"]


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_compressed_text_is_read_and_truncation_is_rejected(read_content, module):
    compressed = module.compress(BASELINE.encode("utf-16"))
    assert_array_equal(collect_rows(read_content(compressed)), BASELINE_ROWS)
    with pytest.raises(ValueError, match=r"data\.csv cannot be decompressed"):
        read_content(compressed[:-12])


@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        *(("cp1252", header) for header in ["size µm,x", "año,x", "µ,x", "længde,højde"]),
        *(("cp1250", header) for header in ["délka,šířka", "długość,szerokość"]),
        *(("cp1251", header) for header in ["длина,ширина", "x,вес"]),
    ],
)
def test_windows_code_page_is_detected_from_the_header(tmp_path, encoding, header):
    (tmp_path / "data.csv").write_text(f"{header}\n" + 5000 * "1.5,2.5\n", encoding)
    assert read(tmp_path / "data.csv").names == tuple(header.split(","))


@pytest.mark.parametrize("word_separator", " \n")
def test_long_text_fields_are_read(read_content, word_separator):
    text, field_size_limit = ("word" * 20 + word_separator) * 2000, csv.field_size_limit()
    source = read_content(f'x,text\n1.5,"{text}"\n2.5,a\n3.5,"{text}"\n')
    assert_array_equal(collect_rows(source), [[1.5], [2.5], [3.5]])
    [passthrough] = source.read_passthrough_columns(["text"])
    assert passthrough["text"].to_pylist() == [text, "a", text]
    assert csv.field_size_limit() == field_size_limit


def test_column_limit_is_checked_before_header_detection(read_content, monkeypatch):
    monkeypatch.setattr("fastmix._io.csv.sample.MAX_TEXT_COLUMNS", 3)
    monkeypatch.delattr("fastmix._io.csv.dialect.HeaderFinder")
    with pytest.raises(ValueError, match="4 columns"):
        read_content("1,2,3,4\n5,6,7,8\n")


def test_large_increasing_integers_are_data(read_content):
    expected = [[7 + index % 3, 10**15 // index] for index in range(1, 51)]
    source = read_content("".join(f"{depth} {count}\n" for depth, count in expected))
    assert_array_equal(collect_rows(source), expected)


def test_guessed_decimal_point_is_noted(read_content):
    source = read_content("x\ty\n3.512\t219\n1.204\t310\n")
    assert_array_equal(collect_rows(source), [[3.512, 219], [1.204, 310]])
    assert "thousands='.'" in source.notes[-1]


@pytest.mark.parametrize("name", ["skip_rows", "skip_footer"])
@pytest.mark.parametrize("value", [1.5, "1", True, -1])
def test_line_counts_must_be_non_negative_integers(name, value):
    with pytest.raises(ValueError, match=f"{name} must be a non-negative integer"):
        read("unread.csv", **{name: value})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1,2\n,\n\n3,4\n,\n", [1, NAN, 3]),
        ("x,y\n,\n,\n1,2\n# comment\n , \n \n3,4\n", [NAN, NAN, 1, NAN, 3]),
        ("x\ty\n1\t2\n\t\n\t\n\t\n\t\n\t\n\t\n3\t4\n", [1, *6 * [NAN], 3]),
        ('x\n1\n""\n\n3\n', [1, NAN, 3]),
        (",\n1,2\n3,4\n", [NAN, 1, 3]),
        ("Title,\n,\nx,y\n1,2\n3,4\n", [1, 3]),
    ],
)
def test_lines_of_bare_separators_are_rows_only_on_request(read_content, content, expected):
    source = read_content(content)
    assert_array_equal(collect_rows(source)[:, 0], [1, 3])
    aligned_source = source.include_empty_rows()
    assert_array_equal(collect_rows(aligned_source)[:, 0], expected)
    assert_array_equal(aligned_source.read_class_labels(1), np.nan_to_num(expected, nan=-1))


def test_passthrough_columns_are_unconverted(read_content):
    source = read_content('id,x,note\n007,1.50,NA\n\n 8,2,"a ""b""\nc"\n', columns="x")
    [passthrough] = source.read_passthrough_columns(["NOTE", "id", "x"])
    assert {name: column.to_pylist() for name, column in passthrough.items()} == {
        "note": ["NA", 'a "b"\nc'],
        "id": ["007", " 8"],
        "x": ["1.50", "2"],
    }
    with pytest.raises(ValueError, match="no column 'name'"):
        source.read_passthrough_columns(["name"])
