"""Scripts that run inside the sandbox, where the `coterie` package cannot be imported."""
