"""Starts the services as processes on one machine."""

from coterie.launcher.stack import Stack

__all__ = ["Stack"]
