"""Commands against one `coterie up`, which they discover through COTERIE_HOME."""

import contextlib
import json
import os
import re
import signal
import subprocess
import urllib.request

import pytest

from coterie.client import Client
from coterie.testing import Call, Held
from tests.cli.cli_runner import (
    COTERIE_COMMAND,
    CliRunner,
    TerminalSession,
    extract_run_id,
    list_descendant_pids,
    wait_for_exit,
    wait_until_all_exit,
)
from tests.support.helpers import wait_until, write_team

pytestmark = pytest.mark.faults

UNTRUSTED_TEXT = "[bold]a[/bold] \x1b[2J\x1b]0;title\x07 \x9b31m \u202eb List<int> &#27;[5m\rc"
CONTROL_SEQUENCES = ("\x1b[2J", "\x1b]0", "\x07", "\x9b", "\u202e", "\x1b[5m", "\rc")
TOOLS_SOURCE = """
import os
from coterie.tools import ToolContext, tool

@tool(approval=True)
def pay(amount: int, context: ToolContext) -> str:
    with open(context.folder / "paid", "a") as paid:
        print(amount, file=paid)
    return "paid"

@tool(repeatable=True)
def save(inputs, context: ToolContext):
    for name, text in inputs.items():
        context.add_file(name, text)
    return {"pid": os.getpid()}
"""
CHAIN_NODES = [
    {"id": "draft", "agent": "clerk"},
    {"id": "final", "agent": "clerk", "inputs": {"task": "Polish: ${draft.text}"}},
]


def write_desk_team(directory, nodes, name="desk", english_instructions="You are a clerk."):
    clerk = {
        "instructions": {"en": english_instructions, "zh": "你是职员。"},
        "tools": ["desk_tools:pay"],
    }
    agents = {"clerk": clerk, "saver": {"handler": "desk_tools:save"}}
    return write_team(directory, name, agents=agents, pattern={"kind": "graph", "nodes": nodes})


@pytest.fixture(scope="module")
def coterie(tmp_path_factory, module_model):
    directory = tmp_path_factory.mktemp("user")
    (directory / "desk_tools.py").write_text(TOOLS_SOURCE)
    teams = (
        write_desk_team(directory, CHAIN_NODES[:1]),
        write_desk_team(directory, CHAIN_NODES, "chain"),
    )
    with contextlib.closing(CliRunner(directory, module_model)) as runner:
        addresses = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
        server_process = runner.start(
            "up", *teams, *addresses, environ={"COTERIE_JAEGER_URL": "http://jaeger"}
        )
        runner.startup_fields = dict(
            server_process.stdout.readline().decode().split(None, 1) for _ in range(4)
        )
        runner.server_process = server_process
        yield runner
        pids = list_descendant_pids(server_process)
        server_process.send_signal(signal.SIGINT)
        wait_for_exit(server_process, 0)
        wait_until_all_exit(pids)


@pytest.fixture(scope="module")
def client(coterie):
    with Client(
        coterie.startup_fields["gRPC"].strip(), (coterie.directory / "home/token").read_text()
    ) as client:
        yield client


def build_save_graph(**files):
    return {"nodes": [{"id": "save", "agent": "saver", "inputs": files}]}


def test_the_console_link_is_signed_in(coterie):
    base_url, token = coterie.startup_fields["Console"].strip().split("#token=")
    request = urllib.request.Request(
        f"{base_url}v1/runs", headers={"Authorization": f"Bearer {token}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert reply.status == 200


def test_json_output_is_only_the_run_and_the_task_can_come_from_stdin(coterie, model):
    model.expect("你是职员。", reply=UNTRUSTED_TEXT)
    task_bytes = "\ufeffTwo\r\nlines\r\n".encode()
    stdout, stderr = coterie("run", "desk", "-", "--language", "zh", "--json", stdin=task_bytes)
    run = json.loads(stdout)
    assert (run["state"], run["task"]) == ("RUN_STATE_SUCCEEDED", "Two\nlines")
    assert (run["answer"], run["outputs"].keys()) == (UNTRUSTED_TEXT, {"draft"})
    assert f"Trace: http://jaeger/trace/{run['traceId']}\n" in stderr
    assert not any(sequence in stdout for sequence in CONTROL_SEQUENCES)


def test_piped_output_is_plain_and_a_follow_up_has_the_conversation(coterie, client, model):
    model.expect("My name is Ada", reply="Noted.")
    model.expect("My name is Ada", "Noted.", "Who am I?", reply=UNTRUSTED_TEXT)
    first_run = client.run("desk", "My name is Ada")
    stdout, stderr = coterie("run", "desk", "Who am I?", "--after", first_run.id)
    assert (
        stdout
        == "[bold]a[/bold] \\x1b[2J\\x1b]0;title\\x07 \\x9b31m \\u202eb List<int> &#27;[5m\\rc\n"
    )
    assert re.search(r"clerk ✓ draft.*\nSucceeded · .* · 1 turn · \d+ tokens", stderr)
    show_output, _ = coterie("show", extract_run_id(stderr))
    assert f"Follows: {first_run.id}" in show_output and stdout in show_output
    assert all(line.isprintable() for line in (stderr + show_output).split("\n"))


def test_a_terminal_streams_text_prompts_for_approval_and_escapes_control_sequences(coterie, model):
    held_reply = Held(Call("pay", amount=5), first=f"Let me think {UNTRUSTED_TEXT} about it. ")
    model.expect("Pay five", reply=held_reply, delay=1)
    model.expect("paid", reply=f"**Paid.** {UNTRUSTED_TEXT}")
    terminal = TerminalSession(coterie, "run", "desk", "Pay five")
    wait_until(lambda: "Let me think" in terminal.output)
    held_reply.release()
    terminal.answer_prompt("approve / deny: ", "perhaps\n")
    wait_until(lambda: "answer one of" in terminal.output)
    assert '"amount": 5' in terminal.output and not (coterie.directory / "paid").exists()
    terminal.answer_prompt("approve / deny: ", "Y\n")
    output = terminal.wait_for_exit(0)
    assert (coterie.directory / "paid").read_text() == "5\n"
    assert "\x1b[1mPaid.\x1b[0m [bold]a[/bold]" in output and "List<int>" in output
    assert not any(sequence in output for sequence in CONTROL_SEQUENCES)


def test_a_waiting_run_is_answered_by_id(coterie, model):
    model.expect("Pay nine", reply=Call("pay", amount=9))
    model.expect("refused", "too much", reply="Not paid.")
    _, stderr = coterie("run", "desk", "Pay nine", status=1)
    run_id = extract_run_id(stderr)
    assert f"coterie answer {run_id} approve --question q1" in stderr
    assert [run["id"] for run in coterie.run_json("runs", "--state", "waiting")["runs"]] == [run_id]
    assert coterie("answer", run_id, "deny", "--comment", "too much")[0] == "Not paid.\n"


def test_a_detached_run_is_watched_cancelled_and_deleted(coterie, model):
    model.expect("Take your time", reply=(held := Held()))
    run_id = coterie("run", "desk", "Take your time", "--detach")[0].strip()
    watcher = coterie.start("watch", run_id, "--json")
    assert held.arrived.wait(30)
    coterie("cancel", run_id)
    assert json.loads(wait_for_exit(watcher, 1)[0])["state"] == "RUN_STATE_CANCELLED"
    coterie("delete", run_id)
    assert "there is no run" in coterie.expect_error("resume", run_id)


def test_out_writes_a_graphs_files_and_overwrites_only_with_force(coterie):
    (coterie.directory / "g.yaml").write_text(
        json.dumps(build_save_graph(**{"a.txt": "new", "b/c.txt": "c"}))
    )
    output_directory = coterie.directory / "out"
    output_directory.mkdir()
    (output_directory / "a.txt").write_text("mine")
    _, stderr = coterie("run", "desk", "--graph", "g.yaml", "--out", "out", status=1)
    assert "out already has a.txt" in stderr
    assert [(path.name, path.read_text()) for path in output_directory.iterdir()] == [
        ("a.txt", "mine")
    ]
    coterie("show", extract_run_id(stderr), "--out", "out", "--force")
    assert [(output_directory / name).read_text() for name in ("a.txt", "b/c.txt")] == ["new", "c"]


def test_a_command_succeeds_with_closed_standard_streams(coterie):
    command = ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COTERIE_COMMAND, "runs"]
    assert subprocess.run(command, env=coterie.environ, cwd=coterie.directory).returncode == 0


def test_a_killed_agent_is_restarted(coterie, client):
    def get_saver_pid():
        return json.loads(client.run("desk", graph=build_save_graph()).outputs["save"])["pid"]

    first_pid = get_saver_pid()
    assert first_pid in list_descendant_pids(coterie.server_process)
    os.kill(first_pid, signal.SIGKILL)
    wait_until_all_exit([first_pid])
    assert get_saver_pid() in list_descendant_pids(coterie.server_process)
    assert re.search(r"desk/saver +ok +handler desk_tools:save", coterie("agents")[0])


def test_a_fork_uses_an_edited_team_and_counts_only_new_turns(coterie, client, model, tmp_path):
    model.expect("Write it", reply="rough")
    model.expect("You are a clerk.", "Polish: rough", reply="smooth")
    model.expect("You are a poet.", "Polish: rough", reply="lyrical")
    run = client.run("chain", "Write it")
    event_number = next(
        event.number for event in client.events(run.id) if event.HasField("turn_finished")
    )
    (tmp_path / "desk_tools.py").write_text(TOOLS_SOURCE)
    edited_team = write_desk_team(tmp_path, CHAIN_NODES, "poets", "You are a poet.")
    fork = coterie.run_json("fork", run.id, "--at", event_number, "--team", edited_team)
    assert (fork["answer"], fork["forkedFrom"], fork["usage"]["turns"]) == ("lyrical", run.id, 1)


def test_an_export_replays_with_no_model_and_names_the_first_difference(coterie, client, model):
    model.expect("Write it", reply="rough")
    model.expect("Polish: rough", reply="smooth")
    run = client.run("chain", "Write it")
    coterie("export", run.id, "--out", "run.json")
    assert "--force" in coterie.expect_error("export", run.id, "--out", "run.json", status=1)
    exported_text = (coterie.directory / "run.json").read_text()
    (coterie.directory / "other.json").write_text(exported_text.replace('"rough"', '"ready"'))
    assert coterie("replay", "run.json", "other.json", status=1)[0].splitlines() == [
        "run.json: no difference in 2 turns",
        "other.json: first difference: turn final: clerk receives a different request",
    ]
    assert len(model.requests) == 2


def test_a_named_token_sees_only_its_own_runs_until_it_is_revoked(coterie, client):
    client.run("desk", graph=build_save_graph())
    caller_environ = {"COTERIE_TOKEN": coterie("token", "create", "ada")[0]}
    caller_environ["COTERIE_SERVER"] = client.address
    assert coterie.run_json("runs", environ=caller_environ) == {"runs": []}
    assert re.search(r"ada +own runs", coterie("token", "list")[0])
    coterie("token", "revoke", "ada")
    assert "token" in coterie.expect_error("runs", status=1, environ=caller_environ)
