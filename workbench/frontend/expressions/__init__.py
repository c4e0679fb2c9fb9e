"""Tensor expressions, and the programs that they define."""
