"""Convolution by Winograd's minimal filtering, and its matrices."""
