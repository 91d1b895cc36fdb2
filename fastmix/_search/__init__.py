"""The search for initial parameters and the component count, on a sample."""
