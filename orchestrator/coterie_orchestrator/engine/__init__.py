"""Executes runs: the projection of their events, their turns, budgets, retries and replay."""
