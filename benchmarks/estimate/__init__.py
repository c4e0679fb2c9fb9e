"""Fits the latency estimate to published timings, and tests it on those that the fit has not seen."""
