"""The estimators: parameters, input validation, fitted attributes and model files."""
