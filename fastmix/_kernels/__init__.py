"""The hot loops, written once in the Python subset of `dialect` and compiled by both backends."""
