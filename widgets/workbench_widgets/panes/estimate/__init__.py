"""The estimates of latency: when they are worked out, and the bar under the toolbar."""
