"""Source hashes that detect stale compiled code.

`setup.py` runs this file by path, so it must not import fastmix.
"""

import hashlib
from pathlib import Path


def hash_source_files(pattern: str) -> str:
    """Return the SHA-256 digest of the package's files that match the glob `pattern`."""
    paths = sorted(Path(__file__).parent.parent.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


# Computed when the kernels are imported, because their files may change before compilation.
KERNELS_FINGERPRINT = hash_source_files("_kernels/*.py")
