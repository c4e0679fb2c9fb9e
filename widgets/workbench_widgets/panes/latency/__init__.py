"""The plots of latency."""
