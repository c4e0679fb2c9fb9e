"""Sizes past which input is refused, so that no request takes unbounded time or memory."""

MAX_BLOCKS = 1_000
MAX_LOOP_DEPTH = 64
MAX_TRACE_INSTRUCTIONS = 20_000
MAX_TRACE_TOKENS = 1_000_000
MAX_FILE_BYTES = 32 * 2**20
MAX_UNROLLED_STATEMENTS = 100_000
MAX_EXPRESSION_NODES = 20_000
MAX_EXPRESSION_DEPTH = 150
MAX_INDEX_NODES = 2_000
MAX_INDEX_DEPTH = 40
MAX_TABLE_ENTRIES = 2**14  # what fits a GPU's constant bank at four bytes each
MAX_EXTENT = 2**48
MAX_COEFFICIENT = 2**62  # of a term in an index, so that it fits 64-bit arithmetic
MAX_INTEGER_BITS = 14_000  # Python refuses to print many more
