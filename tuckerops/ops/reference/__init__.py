"""Each kernel in plain PyTorch: the oracle of the tests, and the path of `torch.func`."""
