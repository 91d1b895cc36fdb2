"""Delimited text: dialect sniffing, parsing and writing."""
