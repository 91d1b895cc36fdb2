"""The asv suite: one file per topic. Every benchmark is seeded."""

import os

# These variables can halve the speed of BLAS, which would bias comparisons toward fastmix.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
