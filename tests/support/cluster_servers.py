"""PostgreSQL and Temporal's development server on loopback, for tests and benchmarks."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.helpers import wait_until


class LoopbackServer:
    """A context manager. The port and the data are preserved across `stop` and `start`."""

    user = None

    def __enter__(self):
        # /var/tmp is accessible to every user, and is on a disk rather than in memory.
        self.directory = Path(tempfile.mkdtemp(prefix="coterie-", dir="/var/tmp"))
        self.port, self.process = find_free_port(), None
        try:
            self._initialize_data()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        log_path = self.directory / "log"
        with log_path.open("a") as log_file:
            self.process = subprocess.Popen(
                self._build_command(),
                cwd=self.directory,
                user=self.user,
                stdout=log_file,
                stderr=log_file,
            )
        wait_until(lambda: self.process.poll() is not None or self._is_ready(), 90)
        assert self.process.poll() is None, log_path.read_text()

    def stop(self):
        """Simulate a crash."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()

    def _initialize_data(self):
        pass


class PostgresServer(LoopbackServer):
    crash_signal = signal.SIGQUIT
    # PostgreSQL does not run as root.
    user = None if os.geteuid() else "nobody"
    _database_numbers = itertools.count()

    def create_database(self):
        """Create a database, and return its URL."""
        name = f"journal{next(self._database_numbers)}"
        execute_sql(self._build_url("postgres"), f"CREATE DATABASE {name}")
        return self._build_url(name)

    def _build_url(self, database):
        return f"postgresql://coterie:{self._password}@127.0.0.1:{self.port}/{database}"

    def _initialize_data(self):
        self._bin_directory, self._password = _find_postgres_bin_directory(), os.urandom(12).hex()
        (self.directory / "password").write_text(self._password)
        for path in (self.directory, self.directory / "password") if self.user else ():
            shutil.chown(path, self.user)
        options = ["--username=coterie", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        command = [
            self._bin_directory / "initdb",
            "--no-locale",
            "--encoding=UTF8",
            *options,
            "data",
        ]
        subprocess.run(
            command, cwd=self.directory, user=self.user, stdout=subprocess.DEVNULL, check=True
        )

    def _build_command(self):
        listen_options = ["-h", "127.0.0.1", "-p", str(self.port), "--unix_socket_directories="]
        return [self._bin_directory / "postgres", "-D", "data", *listen_options]

    def _is_ready(self):
        try:
            return execute_sql(self._build_url("postgres"), "SELECT 1")
        except psycopg.OperationalError:
            return False


class TemporalServer(LoopbackServer):
    crash_signal = signal.SIGKILL

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def run_cli(self, *arguments):
        """Run the `temporal` command against this server."""
        command = ["temporal", *arguments, f"--address={self.address}", "--disable-config-file"]
        return subprocess.run(command, capture_output=True, text=True)

    def _build_command(self):
        assert shutil.which("temporal"), (
            "`temporal` is not on PATH; install conda-forge's temporalio-cli"
        )
        listen_options = ["--ip=127.0.0.1", f"--port={self.port}", "--db-filename=temporal.sqlite"]
        # Without WAL mode, the server is too slow for the heartbeats of a few hundred runs.
        options = ["--headless", "--log-level=error", "--sqlite-pragma=journal_mode=WAL"]
        return ["temporal", "server", "start-dev", *options, *listen_options]

    def _is_ready(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        return (
            self.run_cli("operator", "namespace", "describe", "--namespace=default").returncode == 0
        )


def execute_sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def _find_postgres_bin_directory():
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    if shutil.which("pg_config"):
        directory = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        if (directory / "initdb").exists():
            return directory
    raise AssertionError(
        "initdb not found; install PostgreSQL, with `initdb` or `pg_config` on PATH"
    )
