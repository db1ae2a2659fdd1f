"""The fit that users hold, and its verbs."""
