"""The toolbar: the target menu, the buttons, and the current step's check and latency."""
