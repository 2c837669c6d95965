import contextlib

import pytest

from coterie_orchestrator.journal import Journal
from coterie_orchestrator.journal.postgres.store import PostgresStore
from coterie_orchestrator.journal.sqlite.store import SqliteStore
from tests.cluster.conftest import postgres  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def journal_location(request, tmp_path):
    """A SQLite file path or a PostgreSQL URL."""
    if request.param == "sqlite":
        return tmp_path / "journal.sqlite"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
async def open_journal(journal_location):
    """Each call opens the same journal, as another process would."""
    async with contextlib.AsyncExitStack() as exit_stack:

        async def open_and_register():
            is_url = isinstance(journal_location, str)
            store = (
                await PostgresStore.open(journal_location)
                if is_url
                else SqliteStore(journal_location)
            )
            journal = Journal(store)
            exit_stack.push_async_callback(journal.close)
            return journal

        yield open_and_register


@pytest.fixture
async def journal(open_journal):
    return await open_journal()
