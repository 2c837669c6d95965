"""The limits of a run's budget after which it can be resumed, and the command that does so."""

from coterie._internal.limit_fields import LIMIT_FIELDS
from coterie.v1 import run_pb2 as pb


def is_resumable(run: pb.Run) -> bool:
    is_at_limit = run.state == pb.RUN_STATE_ESCALATED and run.stop_reason in LIMIT_FIELDS
    return run.interrupted or run.state == pb.RUN_STATE_FAILED or is_at_limit


def get_required_limit(run: pb.Run) -> str | None:
    """Return the name of the limit that a request must set to resume the run."""
    if run.state != pb.RUN_STATE_ESCALATED or run.stop_reason == pb.STOP_REASON_TIME_LIMIT:
        return None
    return LIMIT_FIELDS.get(run.stop_reason)


def format_resume_command(run: pb.Run) -> str:
    name = get_required_limit(run)
    option = f" --{name} {'USD' if name == 'cost' else 'N'}" if name else ""
    return f"coterie resume {run.id}{option}"
