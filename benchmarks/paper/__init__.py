"""The experiments of "Tucker Decomposition for Interpretable Neural ODEs", repeated."""
