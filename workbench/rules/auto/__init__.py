"""The heuristic rules behind `suggest` and `autoschedule`."""
