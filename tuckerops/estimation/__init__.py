"""Fitting a vector field to a series by multiple shooting, and judging the fit."""
