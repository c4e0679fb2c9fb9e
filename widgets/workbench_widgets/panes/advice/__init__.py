"""The suggestions."""
