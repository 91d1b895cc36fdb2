"""Every input format, from files and pipes, and the format-independent column handling."""

import gzip
import io
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._data import base
from fastmix._io import arrow_table, formats, has_table_suffix, is_input, open_inputs, read

NAN = np.nan
X = np.random.default_rng(0).integers(-99, 99, size=(30, 2)) / 4
TABLE = pa.table({"x": X[:, 0], "site": ["north", "south"] * 15, "y": X[:, 1]})


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 24)
    monkeypatch.setattr(arrow_table, "VALUES_PER_BATCH", 14)


def collect_rows(source):
    return np.concatenate(list(source.map_blocks(lambda block: block.X)))


def read_text(content, **options):
    Path("data.txt").write_text(content, "utf-8")
    return read("data.txt", **options)


def write_csv(file):
    file.write(("x,site,y\n" + "".join(f"{x},north,{y}\n" for x, y in X)).encode())


def write_arff(file):
    header = "% Data\n@relation r\n@attribute x real\n@attribute site {north}\n@attribute y real\n"
    file.write((f"{header}@data\n" + "".join(f"{x},north,{y}\n" for x, y in X)).encode())


def write_arrow(open_writer, file):
    with open_writer(file, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=11)


def write_workbook(file, **rows_by_sheet):
    pytest.importorskip("python_calamine")
    with pytest.importorskip("xlsxwriter").Workbook(file) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)


def write_fcs(file):
    pytest.importorskip("flowio").create_fcs(
        file,
        np.column_stack([X, np.arange(30)]).ravel().tolist(),
        channel_names=["FL1-A", "y", "Time"],
        opt_channel_names=["x", "", ""],
    )


WRITERS = {
    "csv": write_csv,
    "parquet": lambda file: pq.write_table(TABLE, file, row_group_size=11),
    "feather": lambda file: write_arrow(pa.ipc.new_file, file),
    "arrows": lambda file: write_arrow(pa.ipc.new_stream, file),
    "npy": lambda file: np.save(file, X),
    "npz": lambda file: np.savez_compressed(file, X),
    "arff": write_arff,
    "xlsx": lambda file: write_workbook(file, Data=[["Survey"], [], ["x", "y"], *X.tolist()]),
    "fcs": write_fcs,
}


def encode_table(suffix):
    file = io.BytesIO()
    WRITERS[suffix](file)
    return file.getvalue()


@pytest.mark.parametrize("suffix", WRITERS)
def test_format_is_read_from_a_file_and_from_compressed_standard_input(suffix, monkeypatch):
    content = encode_table(suffix)
    Path(f"data.{suffix}").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
    files = open_inputs([f"data.{suffix}", "-"])
    for source in (read(files), read(files)):
        assert source.names == (None if suffix in ("npy", "npz") else ("x", "y"))
        assert source.file_names == [f"data.{suffix}", "standard input"]
        assert_array_equal(collect_rows(source), np.tile(X, (2, 1)))
        blocks = source.read_passthrough_columns([1])
        values = [value for block in blocks for column in block.values() for value in column]
        assert_array_equal([float(value.as_py()) for value in values], np.tile(X[:, 0], 2))


@pytest.mark.parametrize("suffix", sorted(WRITERS.keys() - {"csv", "arff"}))
def test_truncated_file_error_names_the_file(suffix):
    content = encode_table(suffix)
    Path("broken").write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match=r"^broken "):
        read("broken")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[encode_table("csv")])
    writer.start()
    assert_array_equal(collect_rows(read("pipe")), X)
    writer.join()


def test_missing_extra_error_names_the_install_command(monkeypatch):
    Path("data.fcs").write_bytes(b"FCS3.1    ")
    monkeypatch.setattr("fastmix._io.formats.FORMATS_WITH_SIGNATURE", [make_unavailable_format()])
    with pytest.raises(ImportError, match=r"pip install 'fastmix\[fcs\]'"):
        read("data.fcs")


def make_unavailable_format():

    return formats.FORMATS[-1]._replace(get_reader=lambda: __import__("uninstalled_library"))


def test_header_that_resembles_a_signature_is_text():
    assert read_text("PAR1\tPAR2\n1\t2\n").names == ("PAR1", "PAR2")


def test_partitioned_parquet_directory_unifies_its_parts():
    parts = {
        "site=a%20b/part-2.parquet": {"x": [1, 2], "y": [None, None], "t": [None, None]},
        "site=a%20b/part-10.parquet": {"y": [0.5], "x": [3.5], "t": ["u"]},
        "site=c/part-0.parquet": {"x": [4.0]},
        "_temporary/part-0.parquet": {"x": [99.0]},
    }
    for name, columns in parts.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), Path("data", name))
    Path("data/_SUCCESS").touch()
    source = read("data")
    assert_array_equal(collect_rows(source), [[1, NAN], [2, NAN], [3.5, 0.5], [4, NAN]])
    assert source.read_class_labels("site").tolist() == ["a b", "a b", "a b", "c"]
    assert source.read_class_labels("t").tolist() == [-1, -1, "u", -1]
    assert_array_equal(collect_rows(read("data/site=a*/**")), [[1, NAN], [2, NAN], [3.5, 0.5]])
    assert is_input("data/labels.parquet", ["data"])
    assert not is_input("labels.parquet", ["data"])


@pytest.mark.parametrize("list_type", [pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])
def test_list_column_is_expanded(list_type):
    vectors = pa.array([None, *X[1:].tolist()], list_type(pa.float32()))
    tokens = [[1] * (1 + index // 20) for index in range(30)]
    pq.write_table(pa.table({"tokens": tokens, "v": vectors, "w": X[:, 0]}), "data.parquet")
    expected = np.vstack([[NAN, NAN], X[1:]]).astype(np.float32)
    source = read("data.parquet")
    assert source.names == ("v[0]", "v[1]", "w")
    assert "Omitted column 'tokens': its lists differ in length." in source.notes
    assert_array_equal(collect_rows(read("data.parquet", columns="v")), expected, strict=True)
    assert_array_equal(collect_rows(read("data.parquet", columns="v[1]")), expected[:, 1:])
    assert read("data.parquet", exclude="v").names == ("w",)
    assert next(source.read_passthrough_columns(["v"]))["v"][1].as_py() == X[1].tolist()


def test_npz_with_several_arrays_selects_the_matrix():
    np.savez("data.npz", X=X, y=np.arange(30) % 3, names=["a", "b"], pickled=np.array([{}]))
    source = read("data.npz")
    assert_array_equal(collect_rows(source), X)
    assert_array_equal(source.read_class_labels("y"), np.arange(30) % 3)
    np.savez("data.npz", train=X, test=X[:9])
    with pytest.raises(ValueError, match="has the arrays 'train', 'test'"):
        read("data.npz")
    assert_array_equal(collect_rows(read("data.npz", columns="test")), X[:9])
    np.savez("data.npz", x=X[:, 0], y=X[:, 1])
    assert_array_equal(collect_rows(read("data.npz")), X)


def test_model_file_is_not_read_as_a_table():
    with pytest.raises(ValueError, match="is a fastmix model"):
        read(Path(__file__).parent / "fixtures" / "v1" / "full.npz")


ARFF_HEADER = """@RELATION 'a b'
@ATTRIBUTE 'größe, cm' NUMERIC % comment
@attribute note string
@attribute class {0,1}
@attribute when date "yyyy-MM-dd"
@attribute n\tinteger
@DATA
"""


def test_arff_quoting_missing_values_and_sparse_rows():
    rows = "1.5, 'it\\'s, 5%', 1, 2024-01-02, 3\n% comment\n\n?,\"b\",0,?,4\n{0 2.5, 1 c}\n"
    source = read_text(ARFF_HEADER + rows)
    assert source.names == ("größe, cm", "n")
    assert_array_equal(collect_rows(source), [[1.5, 3], [NAN, 4], [2.5, 0]])
    assert source.read_class_labels("note").tolist() == ["it's, 5%", "b", "c"]
    assert source.read_class_labels("class").tolist() == [1, 0, 0]
    for row, message in [("1,a", "line 8"), ("{9 1}", "line 8"), ("low,a,0,?,1", "'low'")]:
        with pytest.raises(ValueError, match=message):
            read_text(ARFF_HEADER + row)


def test_worksheet_is_selected_by_name_or_position():
    write_workbook(
        "data.xlsx", Cover=[["Version", 2]], A=[["x"], [1.234], [219]], B=[["y"], [3], ["low"], [4]]
    )
    assert_array_equal(collect_rows(read("data.xlsx")), [[1.234], [219]])
    assert "Read sheet 'A'" in read("data.xlsx").notes[-1]
    for sheet in ("B", 3):
        with pytest.raises(ValueError, match="line 3, column 'y': 'low'"):
            read("data.xlsx", sheet=sheet)
    with pytest.raises(ValueError, match="no sheet 'C'"):
        read("data.xlsx", sheet="C")


def test_asinh_transforms_only_the_fitted_columns():
    source = read_text("x,w\n-10,2\n,\n300,3\n", weights="w", asinh=5)
    assert source.asinh == 5
    assert_allclose(source.take_rows(np.arange(2)), np.arcsinh([[-2], [60]]))
    [block] = source.include_empty_rows().map_blocks(lambda block: block)
    assert_allclose(block.X, np.arcsinh([[-2], [NAN], [60]]))
    assert_array_equal(block.weights, [2, 0, 3])
    with pytest.raises(ValueError, match="asinh must be a positive cofactor"):
        read("data.txt", asinh=0)


def test_numbered_parts_are_read_in_numeric_order_with_their_empty_rows():
    for number in (10, 2, 1):
        Path(f"part{number}.csv").write_text("x,y\n" + 4 * f",\n{number},0\n" + ",\n")
    source = read("part*.csv").include_empty_rows()
    expected = np.concatenate([4 * [NAN, number] for number in (1, 2, 10)])
    assert_array_equal(collect_rows(source)[:, 0], expected)
    assert_array_equal(source.get_file_indices(slice(7, 17)), [0, *8 * [1], 2])


COUNTER = np.arange(1, 61)
COUNTS = COUNTER * 37 % 11


@pytest.mark.parametrize(
    ("name", "values", "expected_reason"),
    [
        ("RecordID", COUNTER, "an identifier"),
        ("id", COUNTER * 7919 % 10007, "an identifier"),
        ("ID", COUNTER // 4, "an identifier"),
        ("patient_id", COUNTS, "an identifier"),
        ("userid", COUNTER + 1000, "an identifier"),
        ("No.", COUNTER, "an identifier"),
        ("Sample #", COUNTER[::-1], "an identifier"),
        ("index", COUNTER - 1, "an identifier"),
        ("VisitDate", 20240101 + COUNTS, "a date"),
        ("date", 45000 + COUNTER, "a date"),
        ("timestamp", 1_700_000_000_000 + COUNTER, "a date"),
        ("x", COUNTER, None),
        ("time", COUNTER, None),
        ("channel number", COUNTER, None),
        ("ID", COUNTER / 8, None),
        ("ID", COUNTS, None),
        ("lipid", COUNTER, None),
        ("cell number", COUNTER * 100, None),
        ("index", COUNTS, None),
        ("population", 20240101 + COUNTS, None),
    ],
)
def test_identifiers_and_dates_are_recognized_by_name_and_values(name, values, expected_reason):
    pq.write_table(pa.table({name: values, "y": COUNTS}), "data.parquet")
    text = f"{name},y\n" + "".join(f"{a},{b}\n" for a, b in zip(values, COUNTS, strict=True))
    for source in (read("data.parquet"), read_text(text)):
        assert source.names == (("y",) if expected_reason else (name, "y"))
        if expected_reason:
            assert f"Omitted column {name!r}: it is {expected_reason}." in source.notes
    assert read("data.txt", columns=[name, "y"]).names == (name, "y")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (["a", "", " b", "NA", "None"], ["a", -1, "b", -1, "None"]),
        (["3.0", "", "0", "-1"], [3, -1, 0, -1]),
        (["007", "7", ""], ["007", "7", -1]),
    ],
)
def test_class_labels_mark_missing_fields_as_unlabeled(fields, expected):
    source = read_text("x,class\n" + "".join(f"1,{field}\n" for field in fields), columns="x")
    assert source.read_class_labels("class").tolist() == expected


def test_class_labels_are_read_from_a_polars_categorical_column():
    polars = pytest.importorskip("polars")
    classes = polars.Series(["u", None, "v"], dtype=polars.Categorical)
    polars.DataFrame({"x": [1, 2, 3], "class": classes}).write_ipc("data.arrow")
    assert read("data.arrow").read_class_labels("class").tolist() == ["u", -1, "v"]


def test_table_suffixes_exclude_model_files():
    assert all(map(has_table_suffix, ["a.csv", "a.TSV.zst", "a.parquet", "a.xlsx", "a.npy"]))
    assert not any(map(has_table_suffix, ["model.npz", "model", "model.gz"]))
