"""An analyst writes requirements, and an author revises the work until a reviewer approves."""
