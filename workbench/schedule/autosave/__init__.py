"""Keeps a history in a file that several processes may share."""
