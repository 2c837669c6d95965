"""Magentic-One: a manager keeps a ledger, assigns tasks, and replans when the team stalls."""
