"""The code tabs."""
