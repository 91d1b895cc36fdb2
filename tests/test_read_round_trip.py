"""A table that is written in any dialect is read back exactly, without options."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmix._io import read

NAMES = ["mass", "größe", "CD4", "length (µm)", "x.1", "a,b", 'depth "m"', "rate; %"]
TEXTS = ["north", "Site 5", "a, b", 'the "x"', "two\nlines", "x;y|z", "2024-01-02"]
TITLES = [[], [["Field survey"], []], [["# exported by a, b"]]]


def select_item(rng, items):
    return items[rng.integers(len(items))]


def generate_values(rng):
    shape = rng.integers(4, 30), rng.integers(2, 6)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-7, 12, shape[1])
    is_integer = rng.random(shape[1]) < 0.3
    is_integer[0] = False  # A first row of only increasing integers is rejected as ambiguous.
    values[:, is_integer] = values[:, is_integer].round()
    values[1:-1][rng.random((shape[0] - 2, shape[1])) < select_item(rng, [0, 0.1])] = np.nan
    return values


def format_table(rng, values, names):
    separator = select_item(rng, ",;\t|")
    decimal = "." if separator == "," else select_item(rng, ".,")
    missing = select_item(rng, ["", "NA", "NaN", "#N/A", "null"])
    rows = [
        [missing if x != x else repr(x).removesuffix(".0").replace(".", decimal) for x in row]
        for row in values.tolist()
    ]
    header = list(names or ())
    if rng.random() < 0.5:
        text_index = rng.integers(values.shape[1] + 1)
        header.insert(text_index, "comment")
        for row in rows:
            row.insert(text_index, select_item(rng, TEXTS))
    buffer = io.StringIO()
    csv.writer(
        buffer,
        delimiter=separator,
        lineterminator=select_item(rng, ["\n", "\r\n"]),
        quoting=select_item(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([*select_item(rng, TITLES), *[header] * bool(names), *rows])
    return buffer.getvalue().encode(select_item(rng, ["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def assert_round_trip(path, seed):
    rng = np.random.default_rng(seed)
    values = generate_values(rng)
    names = tuple(rng.permutation(NAMES)[: values.shape[1]].tolist()) if seed % 3 else None
    path.write_bytes(format_table(rng, values, names))
    source = read(path).include_empty_rows()
    assert source.names == names, f"seed={seed}"
    assert_array_equal(source.take_rows(np.arange(source.n_rows)), values, f"seed={seed}")


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_dialect_round_trips(tmp_path, first_seed):
    for seed in range(first_seed, first_seed + 50):
        assert_round_trip(tmp_path / "data.csv", seed)
