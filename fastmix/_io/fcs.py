"""The reader of Flow Cytometry Standard files. Importing this needs FlowIO."""

from collections import Counter

import numpy as np
import pyarrow as pa
from flowio import FlowData
from flowio.exceptions import FlowIOException

from fastmix._io.arrow_arrays import make_numeric_array
from fastmix._io.arrow_table import convert_read_errors, decode_arrow_table
from fastmix._io.input_file import InputFile
from fastmix._io.request import ReadRequest
from fastmix._io.table import Table

# FlowIO does not wrap the errors that a corrupt header causes.
PARSE_ERRORS = (FlowIOException, ValueError, LookupError, EOFError, NotImplementedError)


def read_fcs(file: InputFile, request: ReadRequest) -> Table:
    """Read the events on a linear scale, with each channel named after its marker."""
    with convert_read_errors(file.name, "FCS", *PARSE_ERRORS), file.open_bytes() as stream:
        data = FlowData(stream)
        events = data.as_array().astype(np.float32 if data.data_type == "F" else np.float64)
    markers = [marker.strip() for marker in data.pns_labels]
    marker_counts = Counter(markers)
    names = [
        marker if marker and marker_counts[marker] == 1 else f"{marker} {channel}".strip()
        for marker, channel in zip(markers, data.pnn_labels, strict=True)
    ]
    columns = pa.table(list(map(make_numeric_array, events.T)), names=names)
    reasons = {} if data.time_index is None else {names[data.time_index]: "it is the event time"}
    table = decode_arrow_table(file.name, columns, request, reasons)
    if data.text.keys() & {"spill", "spillover"}:
        table.notes.append(f"The spillover matrix of {file.name} is not applied.")
    return table
