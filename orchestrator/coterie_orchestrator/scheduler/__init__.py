"""Decides which process executes each run."""

from coterie_orchestrator.scheduler.capacity import CapacityLimits
from coterie_orchestrator.scheduler.protocol import Scheduler

__all__ = ["CapacityLimits", "Scheduler"]
