"""The append-only event log of every run."""

from coterie_orchestrator.journal.journal import Journal
from coterie_orchestrator.journal.writer import DuplicateRequestError, RunWriter, StaleEpochError

__all__ = ["DuplicateRequestError", "Journal", "RunWriter", "StaleEpochError"]
