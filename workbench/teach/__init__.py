"""Pictures of what a schedule does, and exercises that check one."""
