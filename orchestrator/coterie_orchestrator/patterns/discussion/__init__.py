"""Participants speak in rounds, and a host summarizes the discussion."""
