"""Reading and writing tables in files. `formats` lists the input formats.

pyarrow is slow to import, and `pyarrow.compute`, which only string columns need, is slower
still. The modules that depend on them are therefore imported lazily. So is everything but the
definition of `read`, which `import fastmix` needs.
"""

from fastmix._io.reader import read
lazy from fastmix._io.file_source import FileSource
lazy from fastmix._io.formats import describe_formats, has_table_suffix
lazy from fastmix._io.paths import is_input, open_inputs
lazy from fastmix._io.writer import open_table_writer

__all__ = [
    "FileSource",
    "describe_formats",
    "has_table_suffix",
    "is_input",
    "open_inputs",
    "open_table_writer",
    "read",
]
