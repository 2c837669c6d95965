"""A planner writes steps, executors run them, and a reviewer approves or rejects the answer."""
