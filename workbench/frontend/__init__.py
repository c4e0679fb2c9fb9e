"""The two ways to define a program. Each folder builds on those before it.

expressions/   tensor expressions: `wb.compute`, and the values that its functions work on
arithmetic/    Python's own arithmetic, spelled out in those values
loops/         `@wb.loops`, which translates a function of plain loops
"""
