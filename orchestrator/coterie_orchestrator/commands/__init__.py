"""Entry points that the CLI runs as separate processes."""
