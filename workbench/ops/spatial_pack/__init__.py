"""Convolutions in blocked layouts, for sub-groups of threads."""
