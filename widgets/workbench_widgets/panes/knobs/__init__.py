"""The knob panel, beside the suggestions."""
