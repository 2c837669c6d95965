"""Routes turns between agents and journals every step."""
