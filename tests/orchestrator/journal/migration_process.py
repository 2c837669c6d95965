"""Opens the journal at argv[1] in child processes, and prints the exit code of each.

For each input line `COUNT INDEX`, COUNT children start at once. Each sends itself SIGKILL before
its SQL statement number INDEX. Forking saves an import of the orchestrator for each kill.
"""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sqlite3
import sys
from pathlib import Path

import psycopg

from coterie_orchestrator.journal.postgres.database import PostgresDatabase
from coterie_orchestrator.journal.postgres.migration import migrate_database
from coterie_orchestrator.journal.sqlite.database import open_write_connection


def open_journal(location, kill_index, barrier):
    indexes = itertools.count()
    connect, execute = sqlite3.connect, psycopg.Connection.execute

    def count_statement(*_):
        if next(indexes) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        # A small cache spills uncommitted pages to disk, as a large journal does.
        connection.execute("PRAGMA cache_size = 10")
        connection.set_trace_callback(count_statement)
        return connection

    def count_and_execute(*arguments, **options):
        count_statement()
        return execute(*arguments, **options)

    sqlite3.connect, psycopg.Connection.execute = connect_with_trace, count_and_execute
    barrier.wait()
    if location.startswith("postgresql:"):
        asyncio.run(migrate_database(PostgresDatabase(location)))
    else:
        open_write_connection(Path(location))


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    for line in sys.stdin:
        count, kill_index = map(int, line.split())
        arguments = (sys.argv[1], kill_index, context.Barrier(count))
        children = [context.Process(target=open_journal, args=arguments) for _ in range(count)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        print(*(child.exitcode for child in children), flush=True)
