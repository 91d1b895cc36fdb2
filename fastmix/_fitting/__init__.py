"""Runs the stages of a mixture fit in order."""
