"""Mixture distributions: their parameters, densities and derived statistics."""
