"""Expectation-maximization: the E-step, the M-step, acceleration and the stopping loop."""
