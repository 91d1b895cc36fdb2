"""Sources of rows. Every source maps a function over its blocks of rows, in order."""
