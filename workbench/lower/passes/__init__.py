"""The lowering passes, a file each. `lower/pipeline.py` puts them in order."""
