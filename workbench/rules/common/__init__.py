"""What every family of rules uses: queries, and schedule helpers."""
