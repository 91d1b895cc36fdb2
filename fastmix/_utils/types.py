"""Type aliases shared by every layer."""

from typing import Any

lazy from numpy.typing import NDArray

type Array = NDArray[Any]
