"""Text formatting, live progress, and writing a run's files."""
