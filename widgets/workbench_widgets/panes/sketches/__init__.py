"""The Design space tab, beside the suggestions."""
