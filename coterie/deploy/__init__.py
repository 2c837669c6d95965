"""Generates Docker Compose projects, and the keys and certificates that services use."""
