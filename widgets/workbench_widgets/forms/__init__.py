"""A primitive's form, which both the editor and the history show."""
