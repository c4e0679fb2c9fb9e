"""Draws pictures with matplotlib, on figures of their own: pyplot and its back-ends are never involved."""
