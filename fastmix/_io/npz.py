"""The reader of NumPy's .npz archives."""

import zipfile
import zlib
from typing import IO, Any

import numpy as np
lazy import pyarrow as pa

from fastmix._io.input_file import InputFile
from fastmix._io.messages import format_list
from fastmix._io.npy import read_npy
from fastmix._io.request import ReadRequest
from fastmix._io.table import Table
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.limits import check_memory
from fastmix._utils.types import Array
lazy from fastmix._io.arrow_arrays import make_numeric_array, make_string_array
lazy from fastmix._io.arrow_table import decode_arrow_table

MODEL_HEADER_MEMBER = "fastmix.npy"

# The number of dimensions and the dtype kind of real vectors and matrices, and vectors of strings.
USABLE_LAYOUTS = {(1, "U"), *((ndim, kind) for ndim in (1, 2) for kind in "biuf")}


def read_npz(file: InputFile, request: ReadRequest) -> Table:
    """Read a single array as a .npy file, and several as the named columns of a table."""
    try:
        with file.open_bytes() as stream, zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            if MODEL_HEADER_MEMBER in archive.namelist():
                raise ValueError(f"{file.name} is a fastmix model, not a table.")
            if len(members) == 1:
                with archive.open(members[0]) as member:
                    return read_npy(InputFile.from_stream(file.name, member), request)
            check_memory(sum(member.file_size for member in members), f"Reading {file.name}")
            arrays = {}
            for info in members:
                with archive.open(info) as member:
                    arrays[info.filename.removesuffix(".npy")] = _read_array(member)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{file.name} cannot be read as .npz: {error}") from None
    return _decode_arrays(file.name, arrays, request)


def _read_array(member: IO[bytes]) -> Array:
    """Return the array, or an empty one if it is pickled or invalid."""
    try:
        return np.lib.format.read_array(member)
    except ValueError:
        return np.empty(0)


def _decode_arrays(path: str, arrays: dict[str, Array], request: ReadRequest) -> Table:
    """Decode the requested array, or else the only matrix, and the arrays of the same length."""
    usable = {
        name: array
        for name, array in arrays.items()
        if array.size and (array.ndim, array.dtype.kind) in USABLE_LAYOUTS
    }
    requested_names = [str(key).partition("[")[0] for key in request.keys or ()]
    main_names = [name for name in requested_names if name in usable][:1]
    main_names = main_names or [name for name, array in usable.items() if array.ndim == 2]
    lengths = {len(usable[name]) for name in main_names or usable}
    if len(main_names) > 1 or len(lengths) != 1:
        raise InputError(
            t"{path} has the arrays {format_list(list(arrays))}. "
            t"Select a numeric one of 1 or 2 dimensions with {Parameter('columns', ...)}."
        )
    columns = {
        name: _convert_array(array) for name, array in usable.items() if len(array) in lengths
    }
    reasons = {
        name: f"it is not part of the matrix {main_name!r}"
        for main_name in main_names
        for name in columns
        if name != main_name
    }
    table = decode_arrow_table(path, pa.table(columns), request, reasons)
    if skipped_names := [name for name in arrays if name not in columns]:
        table.notes.append(
            f"Skipped {format_list(skipped_names)} in {path}: shape or dtype differs."
        )
    return table


def _convert_array(array: Array) -> Any:
    if array.dtype.kind == "U":
        return make_string_array(array.tolist())
    values = make_numeric_array(
        array.ravel().view(np.uint8) if array.dtype == bool else array.ravel()
    )
    return values if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, array.shape[1])
