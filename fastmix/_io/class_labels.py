"""Reading a text or numeric column as class labels."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from fastmix._utils.types import Array

UNLABELED = -1

# pandas writes the integers of a column with missing values as "3.0". "007" is a string.
_match_integer = re.compile(r"(0|-?[1-9]\d{0,17})([.,]0+)?").fullmatch


def convert_to_class_labels(columns: Iterable[Any], missing_markers: Collection[str]) -> Array:
    """Concatenate pyarrow `columns` into int64 labels if all are integers, else into strings."""
    chunks = [chunk for column in columns for chunk in column.cast(pa.string()).chunks]
    encoded = pa.chunked_array(chunks).combine_chunks().dictionary_encode(null_encoding="encode")
    texts = [(text or "").strip() for text in encoded.dictionary.to_pylist()]
    # "None" is more often a class, such as no treatment, than a missing label.
    unlabeled_texts = {*missing_markers, "-1"} - {"none"}
    texts = [str(UNLABELED) if text.lower() in unlabeled_texts else text for text in texts]
    matches = list(filter(None, map(_match_integer, texts)))
    if len(matches) == len(texts):
        labels = np.array([int(match[1]) for match in matches], np.int64)
    else:
        labels = np.array([UNLABELED if text == "-1" else text for text in texts], object)
    return labels[np.from_dlpack(encoded.indices).astype(np.intp)]
