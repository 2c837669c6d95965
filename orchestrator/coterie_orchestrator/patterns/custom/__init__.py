"""A user-defined pattern function, from a module beside the team file."""
