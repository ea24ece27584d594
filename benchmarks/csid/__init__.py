"""CSID beside its published figures and its peers."""
