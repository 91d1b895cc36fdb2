"""Conversion between NumPy and pyarrow arrays through their buffers.

`pyarrow.array`, `scalar` and `to_numpy` import pandas if it is installed, which takes as long
as reading a million rows.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from fastmix._utils.types import Array

NULL_STRING = pa.nulls(1, pa.string())[0]
_NAN = pa.Array.from_buffers(pa.float64(), 1, [None, pa.py_buffer(np.array([np.nan]))])[0]


def is_int_or_float(arrow_type: Any) -> bool:
    return pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)


def make_string_array(strings: Iterable[str]) -> Any:
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def replace_with_null(strings: Any, markers: Iterable[str]) -> Any:
    return pc.if_else(pc.is_in(strings, make_string_array(markers)), NULL_STRING, strings)


def unify_types(types: Iterable[Any]) -> Any:
    """Return a type that can represent the values of all `types`; the fallback is string."""
    schemas = [pa.schema({"": arrow_type}) for arrow_type in dict.fromkeys(types)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def make_numeric_array(values: Array) -> Any:
    """Return `values` as a pyarrow array, with null for NaN."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    validity_bitmap = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(validity_bitmap), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def convert_to_float64(array: Any) -> Array:
    """Return a pyarrow array as a float64 NumPy array, with NaN for null."""
    floats = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    return np.from_dlpack(floats.fill_null(_NAN) if floats.null_count else floats)
