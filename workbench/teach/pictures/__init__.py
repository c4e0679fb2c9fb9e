"""The kinds of picture. Each is plain data that can draw itself on a `Canvas`, and knows nothing of schedules.

matplotlib is slow to import, so it is loaded only when something is drawn. pyplot is never involved.
"""
