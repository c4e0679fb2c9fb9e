"""Schedules, their traces and histories, and the files that hold them.

From the bottom up:

    instruction, step, notes    a call as data, the immutable state that it leads to, and what is kept about that
    handles, arguments          what users hold, and how it is resolved against a step
    recording                   applies a primitive to a step, and writes the call into the next
    tvm/, formats/              traces and files as text, to and from plain data
    unit_loops, interpreter     run a trace's instructions
    trace, schedule             the public `Trace` and `Schedule`
    replay, history             the tree of steps, and retaking steps after one has changed
    autosave/                   keeps a history in a file
"""

from workbench.schedule.schedule import Schedule, load
from workbench.schedule.trace import Trace

__all__ = ["Schedule", "Trace", "load"]
