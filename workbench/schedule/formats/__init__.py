"""Programs, schedules, traces and histories as text."""
