"""Authentication with named tokens, and what each caller is authorized to read and change."""

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from coterie import Client
from coterie.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthenticated
from coterie.v1 import orchestrator_pb2 as api
from tests.support.helpers import write_team

SERVICE = api.DESCRIPTOR.services_by_name["OrchestratorService"]
RUN_METHODS = [method for method in SERVICE.methods if "id" in method.input_type.fields_by_name]


@pytest.fixture(scope="module")
def stack(launch, tmp_path_factory):
    pattern = {"kind": "graph", "nodes": [{"id": "a", "agent": "a", "inputs": {"task": "${task}"}}]}
    return launch(write_team(tmp_path_factory.mktemp("team"), agents={"a": {}}, pattern=pattern))


@pytest.fixture(scope="module")
def admin_client(stack):
    return stack.client()


@pytest.fixture(scope="module")
def tokens(admin_client):
    return {name: admin_client.create_token(name).value for name in ("ada", "bob")}


@pytest.fixture
def callers(stack, tokens):
    with Client(stack.address, tokens["ada"]) as ada, Client(stack.address, tokens["bob"]) as bob:
        yield ada, bob


def call_expecting_error(stack, method, authorization, **fields):
    """Return the name of the status code, and the error message."""
    request = GetMessageClass(method.input_type)(**fields).SerializeToString()
    metadata = [("authorization", authorization)] if authorization else []
    with grpc.insecure_channel(stack.address) as channel, pytest.raises(grpc.RpcError) as raised:
        call = channel.unary_stream(f"/{SERVICE.full_name}/{method.name}")
        list(call(request, metadata=metadata, timeout=30))
    return raised.value.code().name, raised.value.details()


def test_every_call_needs_a_token(stack):
    for method in SERVICE.methods:
        for authorization in ("", "Bearer ", "Bearer ctr_wrong", stack.token):
            assert call_expecting_error(stack, method, authorization)[0] == "UNAUTHENTICATED", (
                method.name
            )


def test_another_callers_run_is_reported_as_not_found(stack, admin_client, callers, tokens, model):
    ada, bob = callers
    model.expect(reply="Hers.", times=1)
    run = ada.run("team", "Private", request_id="same")
    assert len(RUN_METHODS) >= 9
    for method in RUN_METHODS:
        error = call_expecting_error(stack, method, f"Bearer {tokens['bob']}", id=run.id)
        assert error == ("NOT_FOUND", f"there is no run {run.id!r}"), method.name
    with pytest.raises(NotFound):
        bob.start("team", "What did she ask?", after=run.id)
    model.expect(reply="His.")
    bob_run = bob.run("team", "Private", request_id="same")
    assert (bob_run.owner, bob_run.answer) == ("bob", "His.")
    assert [[listed.id for listed in caller.runs()] for caller in (ada, bob, admin_client)] == [
        [run.id],
        [bob_run.id],
        [bob_run.id, run.id],
    ]
    assert ada.get(run.id) == admin_client.get(run.id) == run


def test_only_an_admin_manages_tokens(callers):
    ada, _ = callers
    for operation in (ada.tokens, lambda: ada.create_token("eve"), lambda: ada.revoke_token("bob")):
        with pytest.raises(Forbidden):
            operation()


def test_a_token_is_stored_hashed_and_is_rejected_once_revoked(stack, admin_client):
    token = admin_client.create_token("deputy", admin=True).value
    journal_bytes = b"".join(
        path.read_bytes() for path in stack.data_directory.path.glob("journal*")
    )
    assert b"deputy" in journal_bytes
    assert not [value for value in (token, stack.token) if value.encode() in journal_bytes]
    with Client(stack.address, token) as deputy:
        assert api.Token(name="deputy", admin=True) in deputy.tokens()
        admin_client.revoke_token("deputy")
        with pytest.raises(Unauthenticated, match="revoked"):
            deputy.teams()


def test_a_token_name_must_be_valid_and_unique(admin_client, tokens):
    for name, error_type in (("ada", Conflict), ("admin", Conflict), ("", InvalidInput)):
        with pytest.raises(error_type):
            admin_client.create_token(name)
    with pytest.raises(Conflict):
        admin_client.revoke_token("admin")


def test_only_the_owner_can_read_the_token_and_signing_key_files(stack):
    for path in (
        stack.data_directory.token_file,
        stack.data_directory.keys_directory / "signing.key",
    ):
        assert path.stat().st_mode & 0o077 == 0
