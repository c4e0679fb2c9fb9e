"""Heuristic rules for processors."""
