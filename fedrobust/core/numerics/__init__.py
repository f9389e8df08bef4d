"""Tensor arithmetic that several parts share."""
