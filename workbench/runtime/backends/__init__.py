"""A runner for each kind of device.

Each has `where`, which names the device, and `run(steps, given, wanted)`, which returns the arrays at the positions
`wanted`. Those of real devices also have `time(parts, given)`.
"""
