"""Which stored histories and records belong to a function of plain loops that is now translated otherwise."""

from weakref import WeakKeyDictionary

from workbench.ir.program import Program

earlier_forms: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()
"""For a program of `wb.loops`, its function as files of versions 1 to 3 hold it. `loops/earlier.py` makes that form."""
