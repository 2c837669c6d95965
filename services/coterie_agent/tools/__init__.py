"""Loading and execution of an agent's tools and handler."""
