"""The ways to drain a copy of a backlog's slot, and what each drain cost the server."""

import shlex
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import options
from .backlogs import COLUMNS, SLOT, Loaded
from .cluster import BenchError, Cluster, Side, clusters, run, wait_until

COPY = "drained"
DROP_COPY = f"SELECT pg_drop_replication_slot('{COPY}')"


@dataclass(frozen=True)
class Plugin:
    name: str
    options: dict[str, str]
    row_prefixes: tuple[str, ...]


PGOUTPUT = Plugin("pgoutput", {"proto_version": "1", "publication_names": "pub"}, ("I", "U", "D"))
STREAMING = Plugin(
    "pgoutput", PGOUTPUT.options | {"proto_version": "2", "streaming": "on"}, PGOUTPUT.row_prefixes
)
BINARY = Plugin("pgoutput", PGOUTPUT.options | {"binary": "true"}, PGOUTPUT.row_prefixes)
WAL2JSON = Plugin("wal2json", {"format-version": "2"}, ('{"action":"I"',))


@dataclass
class Drain:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_megabytes: float = 0
    finished: threading.Event = field(default_factory=threading.Event)


def _proc_number(process: int | str, file: str, name: str) -> int:
    lines = Path(f"/proc/{process}/{file}").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)


def _watch_memory(cluster: Cluster, drain: Drain) -> int:
    """Follows the decoding process's high-water mark, which goes with it. Returns its id."""
    query = f"SELECT active_pid FROM pg_replication_slots WHERE slot_name = '{COPY}'"
    while not (pid := cluster.value(query)):
        if drain.finished.wait(0.001):
            return 0
    with suppress(FileNotFoundError, ProcessLookupError):
        while not drain.finished.is_set():
            peak = _proc_number(pid, "status", "VmHWM") / 1024
            drain.peak_megabytes = max(drain.peak_megabytes, peak)
            drain.finished.wait(0.01)
    return int(pid)


class Consumer:
    """Counts the backlog's rows once, which also warms the caches, and then drains it on call."""

    def __init__(self, backlog: Loaded, plugin: Plugin) -> None:
        self.cluster = backlog.cluster
        self.end = backlog.end
        self.plugin = plugin
        self.make_copy = (
            f"SELECT pg_copy_logical_replication_slot('{SLOT}', '{COPY}', false, '{plugin.name}')"
        )
        arguments = "".join(f", '{name}', '{value}'" for name, value in plugin.options.items())
        self.changes = f"pg_logical_slot_peek_binary_changes('{COPY}', NULL, NULL{arguments})"
        prefixes = ", ".join(f"'{prefix}'" for prefix in plugin.row_prefixes)
        is_row = f"substr(data, 1, {len(plugin.row_prefixes[0])}) IN ({prefixes})"

        self.cluster.execute(self.make_copy)
        self.rows, self.messages, self.bytes = self.cluster.row(
            f"SELECT count(*) FILTER (WHERE {is_row}), count(*), sum(length(data))"
            f" FROM {self.changes}"
        )
        self.cluster.execute(DROP_COPY)

    def __call__(self) -> Drain:
        drain = Drain()
        self.cluster.execute(self.make_copy)
        cpu_before = self.cluster.cpu_of_ended_processes()
        with ThreadPoolExecutor() as pool:
            watcher = pool.submit(_watch_memory, self.cluster, drain)
            try:
                drain.seconds = self.consume()
            finally:
                drain.finished.set()
        if not watcher.result():
            raise BenchError("a drain ended before its process was seen: raise SCALE")
        wait_until(lambda: not Path(f"/proc/{watcher.result()}").exists(), "the decoder to exit")
        drain.cpu_seconds = self.cluster.cpu_of_ended_processes() - cpu_before
        self.cluster.execute(DROP_COPY)
        return drain

    def consume(self) -> float:
        """Drains the copy, checks that everything arrived, and returns the seconds taken."""
        raise NotImplementedError

    def check(self, what: str, got: int, expected: int) -> None:
        if got != expected:
            raise BenchError(f"{self.cluster.side.name} delivered {got} {what}, not {expected}")

    def run_client(self, *command: str) -> tuple[float, str]:
        if options.KEEP:
            self._write_script(command)
        start = time.perf_counter()
        output = run(*command)
        return time.perf_counter() - start, output

    def _write_script(self, command: tuple[str, ...]) -> None:
        """Leaves a script that repeats this drain with the server as its child, for a profiler."""
        data = str(self.cluster.directory)
        psql = ("psql", "-Xqo/dev/null", self.cluster.conninfo, "-c")
        steps = [
            ("pg_ctl", "start", "-sD", data, "-l", f"{data}.log"),
            (*psql, self.make_copy),
            ("time", *command),
            ("pg_ctl", "stop", "-sD", data),
            ("rm", "-r", f"{data}/pg_replslot/{COPY}"),
        ]
        programs = Path(shutil.which("pg_ctl") or "").parent
        script = Path(f"drain-{self.cluster.side.name}")
        script.write_text(
            f"#!/bin/bash\ncd /\nPATH={programs}:$PATH\n" + "\n".join(map(shlex.join, steps)) + "\n"
        )
        script.chmod(0o700)


class Recvlogical(Consumer):
    ssl_mode = "disable"

    def consume(self) -> float:
        # Linux adds what a child wrote to its parent's count, even what went to /dev/null.
        written_before = _proc_number("self", "io", "wchar")
        own_before = _proc_number("thread-self", "io", "wchar")
        seconds, _ = self.run_client(
            *("pg_recvlogical", "-d", f"{self.cluster.conninfo} sslmode={self.ssl_mode}"),
            *("--slot", COPY, "--start"),
            *("--no-loop", "--endpos", self.end, "--file", "/dev/null"),
            *(f"--option={name}={value}" for name, value in self.plugin.options.items()),
        )
        own = _proc_number("thread-self", "io", "wchar") - own_before
        written = _proc_number("self", "io", "wchar") - written_before - own
        newlines = self.messages
        self.check("bytes", written - newlines, self.bytes)
        return seconds


class RecvlogicalOverTls(Recvlogical):
    ssl_mode = "require"

    def __init__(self, backlog: Loaded, plugin: Plugin) -> None:
        backlog.cluster.offer_tls()
        super().__init__(backlog, plugin)


class SqlFunction(Consumer):
    def consume(self) -> float:
        query = f"SELECT count(*) FROM {self.changes}"
        seconds, output = self.run_client("psql", "-XAt", self.cluster.conninfo, "-c", query)
        self.check("messages", int(output), self.messages)
        return seconds


class Subscriber(Consumer):
    """A stock server with a heap table."""

    def consume(self) -> float:
        with clusters([Side("subscriber")]) as (subscriber,):
            subscriber.execute(f"""CREATE TABLE payments {COLUMNS};
                CREATE SUBSCRIPTION {COPY} CONNECTION '{self.cluster.conninfo}' PUBLICATION pub
                    WITH (create_slot = false, copy_data = false)""")
            worker = "SELECT true FROM pg_stat_subscription WHERE pid IS NOT NULL"
            wait_until(lambda: subscriber.value(worker), "the subscriber to start")
            start = time.perf_counter()
            caught_up = f"{worker} AND received_lsn >= '{self.end}'"
            wait_until(lambda: subscriber.value(caught_up), "the subscriber to catch up", 0.01)
            seconds = time.perf_counter() - start
            self.check("rows", subscriber.value("SELECT count(*) FROM payments"), self.rows)
        return seconds
