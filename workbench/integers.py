"""Whole-number arithmetic that tiles and alignments need."""


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient, rounded up. It is exact for any size, as a float division would not be."""
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    """The least multiple of `multiple` that is not below `value`."""
    return ceil_div(value, multiple) * multiple
