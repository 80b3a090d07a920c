"""The time from a commit to its consumer, on a stream that is otherwise idle."""

import select
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from statistics import quantiles

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, ReplicationCursor, wait_select

from . import backlogs, options
from .backlogs import SLOT, loaded, six_columns
from .cluster import BenchError, Cluster, chosen_formats, wait_until
from .consumers import PGOUTPUT
from .pairs import beside
from .report import Report

WORKLOADS = {
    "idle": ("Commit to consumer", False),
    "synchronous": ("Commit to its return, synchronous", True),
}
COMMITS = 2000
SERVER_EPOCH_MICROSECONDS = 946_684_800_000_000


class Probe:
    """A writer and a consumer in one thread, so that neither waits for the other's turn."""

    def __init__(self, cluster: Cluster, is_synchronous: bool) -> None:
        self.is_synchronous = is_synchronous
        self.writer = psycopg2.connect(cluster.conninfo, async_=True)
        wait_select(self.writer)
        self.consumer = psycopg2.connect(cluster.conninfo, LogicalReplicationConnection)
        self.stream = self.consumer.cursor(cursor_factory=ReplicationCursor)
        self.stream.start_replication(SLOT, options=PGOUTPUT.options)
        self._receive_commit()
        if is_synchronous:
            cluster.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            cluster.execute("SELECT pg_reload_conf()")
            is_ready = "SELECT sync_state = 'sync' FROM pg_stat_replication"
            wait_until(lambda: cluster.value(is_ready), "synchronous replication")

    def _receive_commit(self) -> tuple[int, int]:
        """Confirms the next transaction. Returns when it committed and when it arrived."""
        while not ((message := self.stream.read_message()) and message.payload[:1] == b"C"):
            if not message and not select.select([self.consumer], [], [], 60)[0]:
                raise BenchError("a commit did not reach the consumer")
        arrived = time.time_ns() // 1000
        self.stream.send_feedback(flush_lsn=message.data_start, force=True)
        return int.from_bytes(message.payload[-8:]) + SERVER_EPOCH_MICROSECONDS, arrived

    def __call__(self) -> float:
        time.sleep(0.001)
        cursor = self.writer.cursor()
        cursor.execute(f"INSERT INTO payments {six_columns('1', '1')}")
        committed, arrived = self._receive_commit()
        wait_select(self.writer)
        return (time.time_ns() // 1000 if self.is_synchronous else arrived) - committed

    def close(self) -> None:
        self.writer.close()
        self.consumer.close()


def measure(names: Sequence[str], report: Report) -> None:
    commits = max(100, options.scaled(COMMITS))
    for title, is_synchronous in (WORKLOADS[name] for name in names):
        with loaded(backlogs.ROWS, 1, chosen_formats()) as servers, ExitStack() as stack:
            probes = [
                stack.enter_context(closing(Probe(server.cluster, is_synchronous)))
                for server in servers
            ]
            # In a fixed order, so that every server is idle for equally long.
            rounds = [[probe() for probe in probes] for _ in range(commits)]
        stock, *others = (quantiles(sample, n=100) for sample in zip(*rounds, strict=True))
        for side, own in zip(chosen_formats(), others, strict=True):
            report.add(
                "Latency",
                {
                    "Interval": title,
                    "Tables": side.name,
                    "Median, µs": beside([own[49]], [stock[49]], 0),
                    "p99, µs": beside([own[98]], [stock[98]], 0),
                },
            )
