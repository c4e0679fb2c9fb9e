"""The exercises of the course in `notebooks/`, a module for each lesson.

A lesson and its solutions import the same exercise from here, which also keeps the hints out of sight.
"""
