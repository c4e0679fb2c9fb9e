"""What every family of rules uses: queries, and short runs of primitives."""
