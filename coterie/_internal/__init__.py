"""Code that the CLI and the services share. Nothing here is public API."""
