"""The heuristic rules behind `suggest` and `autoschedule`.

`heuristic.py` says what such a rule is, and `catalog.py` lists them. Those for one kind of target are in `gpu/` and
`cpu/`.
"""
