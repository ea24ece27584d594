"""Measured time series: reading them, and laying them out for the estimators."""
