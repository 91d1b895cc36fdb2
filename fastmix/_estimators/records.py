"""The stored form of the library's own objects: a tag and a dictionary of fields.

Model files and pickles share these tags and keys. They belong to the format, so they are
written out and do not follow the names of classes or fields.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmix._clustering.peeling import PeelingRound
from fastmix._distributions.covariance import decode_covariance_model
from fastmix._distributions.mixture import Background, Mixture
from fastmix._distributions.tail_calibration import (
    TailCalibration,
    decode_calibration,
    encode_calibration,
)
from fastmix._fitting.coreset import Coreset
from fastmix._fitting.coreset_summary import CoresetSummary

type StoredFields = dict[str, Any]  # By stored key


class RecordFormat(NamedTuple):
    tag: str
    encode: Callable[[Any], StoredFields]
    decode: Callable[[StoredFields, bool], Any]


_BACKGROUND_FIELDS = "weights", "center", "variances"  # Stored by position
_FORMAT_BY_TYPE: dict[type, RecordFormat] = {}
FORMAT_BY_TAG: dict[str, RecordFormat] = {}


def register_record(
    tag: str,
    record_type: type,
    encode: Callable[[Any], StoredFields],
    decode: Callable[[StoredFields, bool], Any],
) -> None:
    """Store instances of `record_type` under `tag`, which starts with "$" and never changes.

    `encode` returns arrays, scalars, containers and other records. `decode(fields, is_trusted)`
    inverts it; `is_trusted` is False for a model file, whose fields may be invalid.
    """
    FORMAT_BY_TAG[tag] = _FORMAT_BY_TYPE[record_type] = RecordFormat(tag, encode, decode)


def register_plain_record(tag: str, record_type: type, field_by_key: Mapping[str, str]) -> None:
    """Register a named tuple or dataclass. The attribute that holds one must validate it."""
    register_record(
        tag,
        record_type,
        lambda record: {key: getattr(record, field) for key, field in field_by_key.items()},
        lambda fields, _: record_type(**{field_by_key[key]: fields[key] for key in fields}),
    )


def encode_record(value: Any) -> tuple[str, StoredFields] | None:
    """Return the tag of `value` and its fields, or None if it is not a record."""
    for base in type(value).__mro__:
        if record_format := _FORMAT_BY_TYPE.get(base):
            return record_format.tag, record_format.encode(value)
    return None


def decode_record(tag: str, fields: StoredFields, *, is_trusted: bool) -> Any:
    """Invert `encode_record`."""
    return FORMAT_BY_TAG[tag].decode(fields, is_trusted)


def encode_mixture(mixture: Mixture) -> StoredFields:
    """Return the fields of a "$mixture" record."""
    background, degrees = mixture.background, mixture.degrees_of_freedom
    return {
        "weights": mixture.weights,
        "means": mixture.means,
        "background": background and tuple(getattr(background, f) for f in _BACKGROUND_FIELDS),
        "covariances": mixture.covariance_model.encode_fields(),
    } | ({} if degrees is None else {"degrees_of_freedom": degrees})


def decode_mixture(fields: StoredFields, is_trusted: bool) -> Mixture:
    """Invert `encode_mixture`. Unless `is_trusted`, validate the parameters."""
    means, background = fields["means"], fields["background"]
    covariance_model = decode_covariance_model(fields["covariances"], np.shape(means)[-1])
    if background is not None:
        background = Background(**dict(zip(_BACKGROUND_FIELDS, background, strict=True)))
    create_mixture = Mixture.from_trusted_parameters if is_trusted else Mixture
    options = {key: fields[key] for key in ["degrees_of_freedom"] if key in fields}
    return create_mixture(fields["weights"], means, covariance_model, background, **options)


register_record("$tails", TailCalibration, encode_calibration, decode_calibration)
register_record("$mixture", Mixture, encode_mixture, decode_mixture)
register_plain_record(
    "$summary",
    CoresetSummary,
    {
        "counts": "row_counts",
        "weights": "weights",
        "means": "means",
        "factors": "factors",
        "missing": "is_missing",
        "floor": "variance_floor",
        "searched_weight": "weight_at_last_search",
    },
)
register_plain_record(  # Only format 1 has it, because it holds rows of the data.
    "$digest",
    Coreset,
    {
        "rows": "rows",
        "weights": "weights",
        "floor": "variance_floor",
        "searched_weight": "weight_at_last_search",
    },
)
register_plain_record(
    "$round",
    PeelingRound,
    {key: key for key in ("center", "alpha", "beta", "nu", "s", "beta_prime", "radius", "size")},
)
