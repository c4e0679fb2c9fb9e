"""Heuristic rules for GPUs."""
