"""The model file, an .npz archive of plain arrays and a JSON header, and its pickled equivalent.

docs/model-files.md specifies the format.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
lazy import json
lazy import zipfile

import numpy as np

from fastmix._estimators.exceptions import ModelFileError
from fastmix._estimators.records import FORMAT_BY_TAG, decode_record, encode_record
from fastmix._utils.atomic_write import open_atomic
from fastmix._utils.limits import MAX_COLUMNS
from fastmix._utils.types import Array
from fastmix._version import VERSION

FORMAT_VERSION = 2
HEADER_MEMBER = "fastmix"
_OMITTED_VALUE = {"$default": None}
_DECODER_BY_TAG: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$objects": lambda items: np.array(items, dtype=object),
    "$pairs": dict,
    "$range": lambda bounds: range(*bounds),
    "$tuple": tuple,
}


class ModelFileContents(NamedTuple):
    estimator: str  # The class name
    params: dict[str, Any]
    state: dict[str, Any]  # Fitted attributes by stored key


def write_model_file(path: str | os.PathLike[str], contents: ModelFileContents) -> None:
    """Write `contents` to `path` atomically."""
    arrays: dict[str, Any] = {}
    header = {"version": FORMAT_VERSION, "written_by": VERSION, "estimator": contents.estimator}
    header |= _encode_json({"params": contents.params, "state": contents.state}, "", arrays)
    arrays[HEADER_MEMBER] = np.array(json.dumps(header, allow_nan=False))
    with open_atomic(path) as file:
        np.savez(file, **arrays)


@contextmanager
def open_model_file(path: str | os.PathLike[str]) -> Iterator[ModelFileContents]:
    """Yield the contents of `path`. An exception in the `with` body marks the file as damaged."""
    file_name = os.fspath(path)
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ModelFileError(f"{file_name} is not a fastmix model: it is not an .npz file.")
        file.seek(0)
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if HEADER_MEMBER not in arrays:
                raise ModelFileError(f"{file_name} is not a fastmix model: it has no header.")
            _verify_members(zipfile.ZipFile(file))
            header = json.loads(arrays[HEADER_MEMBER].item())
            _check_format_version(header["version"], file_name)
            params, state = (_decode_json(header[key], arrays) for key in ("params", "state"))
            yield ModelFileContents(header["estimator"], params, state)
        except ModelFileError, MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise many types for corrupt bytes.
            raise ModelFileError(f"{file_name} is damaged: {_describe_error(error)}.") from error


def encode_pickle_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the versioned form of `state`, in which no value has a private class.

    The keys and records are those of a model file. Other values are left to `pickle`.
    """
    return {"version": FORMAT_VERSION, "written_by": VERSION, "state": _encode_records(state)}


def decode_pickle_state(versioned_state: dict[str, Any]) -> dict[str, Any]:
    """Invert `encode_pickle_state`."""
    _check_format_version(versioned_state["version"], "The pickled estimator")
    return _decode_records(versioned_state["state"])


def _check_format_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{subject} has format version {version}, but this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade fastmix."
        )


def _verify_members(archive: zipfile.ZipFile) -> None:
    """Verify each checksum, and each declared shape before NumPy allocates an array of it."""
    if archive.testzip():  # NumPy may stop reading before the checksum.
        raise zipfile.BadZipFile
    for member in archive.infolist():
        with archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            is_complete = math.prod(shape) * dtype.itemsize == member.file_size - file.tell()
        if not is_complete or max(shape, default=0) > max(member.file_size, MAX_COLUMNS):
            raise ValueError(f"{member.filename} does not hold an array of shape {shape}")


def _describe_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing or unknown"
    return str(error).rstrip(".") if type(error) is ValueError else "it is truncated or corrupt"


def _encode_records(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_encode_records, value))
    if type(value) is dict:
        return {key: _encode_records(item) for key, item in value.items()}
    record = encode_record(value)
    return value if record is None else _encode_records(dict([record]))


def _decode_records(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_decode_records, value))
    if type(value) is not dict:
        return value
    decoded = {key: _decode_records(item) for key, item in value.items()}
    if len(decoded) == 1 and (tag := next(iter(decoded))) in FORMAT_BY_TAG:
        return decode_record(tag, decoded[tag], is_trusted=True)
    return decoded


def _encode_json(value: Any, prefix: str, arrays: dict[str, Any]) -> Any:
    """Return the JSON form of `value`, and add its arrays to `arrays` under names with `prefix`.

    A type that JSON lacks becomes an object whose only key is a tag that starts with "$".
    """
    if record := encode_record(value):
        tag, fields = record
        return {tag: _encode_json(fields, prefix, arrays)}
    match value:
        case np.generic():
            return _encode_json(value.item(), prefix, arrays)
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | str() | int() | float():
            return value
        case range():
            return {"$range": [value.start, value.stop, value.step]}
        case dict() if all(isinstance(key, str) for key in value):
            return {
                key: _encode_json(item, f"{prefix}{key}.", arrays) for key, item in value.items()
            }
        case dict():
            return {"$pairs": _encode_json([*map(list, value.items())], prefix, arrays)}
        case list() | tuple() | set() | frozenset():
            items = [_encode_json(item, f"{prefix}{i}.", arrays) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"$tuple": items}
        case _ if hasattr(value, "__array__"):
            if (array := np.asarray(value)).dtype == object:  # NumPy would pickle it.
                return {"$objects": _encode_json(array.tolist(), prefix, arrays)}
            member_name = prefix.removesuffix(".")
            arrays[member_name] = array
            return {"$array": member_name}
    return _OMITTED_VALUE  # A function or a random generator, which is not data


def _decode_json(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return [_decode_json(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    decoded = {
        key: _decode_json(item, arrays) for key, item in value.items() if item != _OMITTED_VALUE
    }
    if len(decoded) != 1 or not (tag := next(iter(decoded))).startswith("$"):
        return decoded
    if tag in FORMAT_BY_TAG:
        return decode_record(tag, decoded[tag], is_trusted=False)
    return arrays[decoded[tag]] if tag == "$array" else _DECODER_BY_TAG[tag](decoded[tag])
