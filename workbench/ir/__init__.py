"""The frozen IR: indices, expressions, buffers, blocks and loops, and programs, with their simplifier and printer."""
