"""Sweeps of one or two factors."""
