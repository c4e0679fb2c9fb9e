"""Host compilers, NVRTC, the disassembler, and the cache of what they make."""
