"""Throwaway servers on loopback, one for each side of a comparison."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psycopg2

from . import options

PASSWORD = secrets.token_hex()

# Nothing waits for the disk or runs in the background, so that the figures are those of the code.
COMMON_SETTINGS = (
    "listen_addresses = '127.0.0.1'",
    "unix_socket_directories = ''",
    "wal_level = logical",
    "shared_buffers = 512MB",
    "max_wal_size = 20GB",
    "checkpoint_timeout = 1d",
    "fsync = off",
    "wal_init_zero = off",
    "autovacuum = off",
    "jit = off",
    "max_parallel_workers_per_gather = 0",
    "wal_retrieve_retry_interval = 10ms",
)


class BenchError(Exception):
    """A run whose figures would mean nothing."""


@dataclass(frozen=True)
class Side:
    """A kind of server and table."""

    name: str
    preload: str = ""
    access_method: str = "heap"
    setup: str = ""


STOCK = Side("stock")
PRELOADED = Side("heap", preload="tdeoutput")
TDE_HEAP = Side(
    "tde_heap",
    preload="tdeoutput",
    access_method="tde_heap",
    setup="CREATE EXTENSION tde_heap CASCADE; SELECT tde_heap.set_principal_key('main');",
)
PG_TDE = Side(
    "pg_tde",
    preload="pg_tde, tdeoutput",
    access_method="tde_heap_basic",
    setup="""CREATE EXTENSION pg_tde;
        SELECT pg_tde_add_key_provider_file('ring', 'pg_tde.keyring');
        SELECT pg_tde_set_principal_key('main', 'ring');""",
)
ENCRYPTED = {side.name: side for side in (TDE_HEAP, PG_TDE)}


def chosen_formats() -> list[Side]:
    return [ENCRYPTED[name] for name in options.FORMATS]


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed: {done.stderr}")
    return done.stdout


def wait_until(condition: Callable[[], object], what: str, interval: float = 0.005) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(interval)


@cache
def _template() -> Path:
    # SCRAM would add its key derivation to every timed connection.
    Path("password").write_text(PASSWORD)
    run("initdb", "template", "-NU", "postgres", "-A", "md5", "--pwfile=password", "-E", "UTF8")
    return Path("template")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Cluster:
    """A running server, whose new tables are of its side's kind."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.directory = Path(side.name).absolute()
        port = _free_port()
        self.conninfo = f"host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode=disable"
        self.conninfo += f" password={PASSWORD}"
        settings = [
            *COMMON_SETTINGS,
            f"port = {port}",
            f"shared_preload_libraries = '{side.preload}'",
            "tde_heap.keyring_file = '../tde_heap.keyring'",
            *(options.SETTINGS if side.preload else ()),
        ]
        shutil.rmtree(self.directory, ignore_errors=True)
        shutil.copytree(_template(), self.directory)
        (self.directory / "postgresql.auto.conf").write_text("\n".join(settings) + "\n")
        run("pg_ctl", "start", "-D", self.directory, "-l", options.RESULTS / f"{side.name}.log")
        self.postmaster = int((self.directory / "postmaster.pid").read_text().split()[0])
        self._session = psycopg2.connect(self.conninfo)
        self._session.autocommit = True
        default = f"SET default_table_access_method = {side.access_method}"
        self.execute(f"{side.setup} ALTER DATABASE postgres {default}; {default}")

    def execute(self, sql: str) -> None:
        self._session.cursor().execute(sql)

    def row(self, query: str) -> tuple[Any, ...]:
        cursor = self._session.cursor()
        cursor.execute(query)
        return cursor.fetchone() or (None,)

    def value(self, query: str) -> Any:
        return self.row(query)[0]

    def offer_tls(self) -> None:
        run(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost"),
            *("-keyout", self.directory / "server.key", "-out", self.directory / "server.crt"),
        )
        self.execute("ALTER SYSTEM SET ssl = on")
        self.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self.value("SHOW ssl") == "on", "TLS")

    def pgbench(self, *arguments: str) -> str:
        return run("pgbench", *arguments, self.conninfo)

    def cpu_of_ended_processes(self) -> float:
        fields = Path(f"/proc/{self.postmaster}/stat").read_text().rpartition(")")[2].split()
        children_user, children_system = fields[13:15]
        return (int(children_user) + int(children_system)) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        self._session.close()
        run("pg_ctl", "stop", "-D", self.directory, "-m", "fast" if options.KEEP else "immediate")
        if not options.KEEP:
            shutil.rmtree(self.directory)


@contextmanager
def clusters(sides: Sequence[Side]) -> Iterator[list[Cluster]]:
    with ExitStack() as stack:
        started = []
        for side in sides:
            started.append(Cluster(side))
            stack.callback(started[-1].stop)
        yield started
