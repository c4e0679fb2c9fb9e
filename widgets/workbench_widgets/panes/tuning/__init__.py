"""The tuner's drawer."""
