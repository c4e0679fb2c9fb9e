"""Programs, traces, schedules and histories as text, to and from plain data. Nothing is replayed here."""
