"""The lowering passes, a file each."""
