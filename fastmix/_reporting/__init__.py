"""Text summaries and plots of a `FitReport`. Only `plots` imports matplotlib."""
