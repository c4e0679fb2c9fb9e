"""Pictures as plain data, computed from a schedule. Nothing here loads matplotlib until one is drawn."""
