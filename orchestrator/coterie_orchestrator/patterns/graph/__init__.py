"""A directed acyclic graph of turns. Each node starts when its dependencies have finished."""
