"""From a polynomial's coefficients, or its values, to the weights of a factorised model."""
