"""Python's arithmetic for plain loops: the types, rounding and integers that running the function would give."""
