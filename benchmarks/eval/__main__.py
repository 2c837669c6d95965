"""`python -m benchmarks.eval`: scores each system on the endpoint that Coterie would use."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.eval.autogen_launcher import start_autogen
from benchmarks.eval.scoring import EvalAttempt, EvalTask, format_report, read_tasks
from coterie._internal import control_socket
from coterie._internal.service_settings import ServiceSettings
from coterie.launcher import Stack
from coterie.launcher.environment import build_model_environment, load_user_environment
from coterie.launcher.spawning import create_module_spawner
from coterie.launcher.supervision import SupervisedProcess
from coterie.team import Limits, load_team
from coterie.v1.run_pb2 import RUN_STATE_SUCCEEDED, STOP_REASON_TIME_LIMIT

EVAL_DIRECTORY = Path(__file__).parent
TaskRunner = Callable[[str], EvalAttempt]


@contextmanager
def start_coterie_team(
    team_reference: str | Path, environ: dict[str, str], timeout_seconds: float
) -> Iterator[TaskRunner]:
    # Set on the team, because a request can only lower a limit.
    team = load_team(team_reference).model_copy(update={"limits": Limits(seconds=timeout_seconds)})
    with (
        tempfile.TemporaryDirectory() as data_directory,
        Stack([team], environ={"COTERIE_HOME": data_directory} | environ) as stack,
    ):
        client = stack.client()

        def run_task(task: str) -> EvalAttempt:
            run = client.run(team.name, task)
            return EvalAttempt(
                run.answer,
                succeeded=run.state == RUN_STATE_SUCCEEDED,
                calls=run.usage.model_calls,
                tokens=run.usage.input_tokens + run.usage.output_tokens,
                seconds=run.running_seconds,
                late=run.stop_reason == STOP_REASON_TIME_LIMIT,
            )

        yield run_task


SYSTEMS: dict[str, Callable[[dict[str, str], float], AbstractContextManager[TaskRunner]]] = {
    "solver": partial(start_coterie_team, "solver"),
    "magentic": partial(start_coterie_team, EVAL_DIRECTORY / "magentic"),
    "autogen": start_autogen,
}


@contextmanager
def start_model_endpoint() -> Iterator[dict[str, str]]:
    """Yield the user's environment. If it sets no endpoint, start a shared local model."""
    environ = load_user_environment()
    if environ.keys() & {"OPENAI_BASE_URL", "OPENAI_API_KEY"}:
        yield environ
        return
    model_options = [f"--model={name}"] if (name := environ.pop("COTERIE_MODEL", "")) else []
    spawner = create_module_spawner(
        "coterie_model", build_model_environment(environ), *model_options, "--listen=127.0.0.1:0"
    )
    model = SupervisedProcess("model", spawner)
    try:
        model.send_settings(ServiceSettings())
        yield environ | {
            "OPENAI_BASE_URL": model.wait_until_ready().address,
            "OPENAI_API_KEY": "unused",
        }
    finally:
        model.request_stop()
        model.wait_until_stopped()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eval")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--tasks", type=Path, default=EVAL_DIRECTORY / "tasks.yaml")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth task")
    parser.add_argument("--seconds", type=float, default=600, help="the timeout per task")
    parser.add_argument("--out", type=Path, help="append attempts to this file, and resume from it")
    parser.add_argument("--report", action="store_true", help="only score the attempts in --out")
    options = parser.parse_args()
    if options.report and not (options.out and options.out.exists()):
        parser.error("--report requires --out with an existing file of attempts")
    tasks = read_tasks(options.tasks)[:: options.every]
    attempts_by_system = {
        system: _load_attempts(system, tasks, options.out) for system in options.systems
    }
    if not options.report:
        with control_socket.exit_on_error(), start_model_endpoint() as environ:
            for system, attempts in attempts_by_system.items():
                pending_tasks = [
                    task for task in tasks if task not in attempts or attempts[task].late
                ]
                if not pending_tasks:
                    continue
                with SYSTEMS[system](environ, options.seconds) as run_task:
                    for task in pending_tasks:
                        attempts[task] = run_task(task.task)
                        _record_attempt(system, task, attempts[task], options.out)
    print(
        format_report(
            {system: attempts for system, attempts in attempts_by_system.items() if attempts}
        )
    )


def _load_attempts(
    system: str, tasks: list[EvalTask], output_file: Path | None
) -> dict[EvalTask, EvalAttempt]:
    if not (output_file and output_file.exists()):
        return {}
    records = map(json.loads, output_file.read_text().splitlines())
    saved = {record["task"]: record["attempt"] for record in records if record["system"] == system}
    return {task: EvalAttempt(**saved[task.task]) for task in tasks if task.task in saved}


def _record_attempt(
    system: str, task: EvalTask, attempt: EvalAttempt, output_file: Path | None
) -> None:
    grade = task.grade_attempt(attempt)
    print(f"{system} {grade:7} {task.task} {attempt.answer[:100]!r}", file=sys.stderr)
    if output_file:
        record = {"system": system, "task": task.task, "grade": grade, "attempt": asdict(attempt)}
        with output_file.open("a") as output:
            print(json.dumps(record), file=output)


if __name__ == "__main__":
    main()
