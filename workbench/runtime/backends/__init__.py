"""A runner for each kind of device."""
