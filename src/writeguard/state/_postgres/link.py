"""One connection to PostgreSQL, on which several statements take one round trip and silence has a limit.

This uses psycopg's `pq` layer, since its cursors can wait for ever for a server that has gone silent.
"""

import math
import os
import re
import struct
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, Format

from ..._platform import clocks, threads
from ..._platform.waiting import wait_until_ready

# A statement has its SQL, and then the values of its $1, $2 and so on.
Statement = tuple[bytes, *tuple[bytes | str | float, ...]]
Rows = list[tuple[Any, ...]]

# The keys are the ids of bool, bytea, bigint, text and double precision in PostgreSQL's catalogue.
_DECODERS: dict[int, Callable[[bytes], object]] = {
    16: b"\1".__eq__,
    17: bytes,
    20: lambda data: int.from_bytes(data, signed=True),
    25: bytes.decode,
    701: lambda data: struct.unpack("!d", data)[0],
}
_TEXT, _BINARY = int(Format.TEXT), int(Format.BINARY)
_ROWS, _DONE, _END = map(int, (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK, ExecStatus.PIPELINE_SYNC))


class LinkError(Exception):
    """A statement has failed. `code` is the server's SQLSTATE, or is empty if the server couldn't be heard."""

    def __init__(self, message: object, code: str = "") -> None:
        cause = re.sub(r"\n\t.*\?", "", str(message))  # This drops the question that libpq adds as a hint.
        super().__init__(" ".join(cause.split()).rstrip("."))
        self.code = code


class Link:
    def __init__(self, url: str, timeout: float, *, must_write: bool) -> None:
        self.timeout = timeout
        self.due_at = math.inf  # It waits for nothing past this monotonic time.
        defaults = {"connect_timeout": math.ceil(timeout), "application_name": "writeguard"}
        if must_write and "PGTARGETSESSIONATTRS" not in os.environ:
            defaults["target_session_attrs"] = "read-write"  # Of several hosts, this chooses the primary.
        settings = defaults | psycopg.conninfo.conninfo_to_dict(url) | {"client_encoding": "utf8"}
        try:
            self._connection = psycopg.connect(psycopg.conninfo.make_conninfo(**settings), autocommit=True)  # type: ignore[arg-type]
        except (psycopg.Error, UnicodeError) as error:
            # The original error is dropped, since it has the connection's settings, and so its password.
            raise LinkError(error) from None
        self._pq = self._connection.pgconn
        self._pq.enter_pipeline_mode()
        self.socket = self._pq.socket
        self.pid = self._pq.backend_pid  # This is the pid as the other end gave it. A pooler makes one up.
        # Prepared statements need a session of their own, so this stays false behind a pooler.
        self.keeps_plans = False
        # These are the names of the statements that it has prepared, by their SQL.
        self._names: dict[bytes, bytes] = {}
        _links.add(self)

    def run(self, *statements: Statement) -> list[Rows]:
        """Run the statements in one round trip, and return the rows of each. After a `LinkError`, close the link."""
        pq = self._pq
        preparing: list[int] = []  # The results at these indexes only confirm that a statement was prepared.
        try:
            for number, (sql, *values) in enumerate(statements):
                texts = [value if isinstance(value, bytes) else str(value).encode() for value in values]
                formats = [_BINARY if isinstance(value, bytes) else _TEXT for value in values]
                if not self.keeps_plans:
                    pq.send_query_params(sql, texts, None, formats, _BINARY)
                    continue
                if sql not in self._names:
                    self._names[sql] = b"writeguard_%d" % len(self._names)
                    pq.send_prepare(self._names[sql], sql)
                    preparing.append(number + len(preparing))
                pq.send_query_prepared(self._names[sql], texts, formats, _BINARY)
            pq.pipeline_sync()
            while pq.flush():
                self._wait([self.socket])
            results = self._results()
            for place in reversed(preparing):
                del results[place]
            return results
        except psycopg.Error as error:
            raise LinkError(error) from None

    def take_notifications(self, is_readable: bool) -> bool:
        """Drop the notifications that have come, and return whether there were any."""
        try:
            if is_readable:
                self._pq.consume_input()
        except psycopg.Error as error:
            raise LinkError(error) from None
        return bool(list(iter(self._pq.notifies, None)))

    def close(self) -> None:
        _links.discard(self)
        self._connection.close()

    def _results(self) -> list[Rows]:
        pq = self._pq
        results: list[Rows] = []
        while True:
            while pq.is_busy():
                self._wait([])
            if (result := pq.get_result()) is None:
                continue
            if (status := result.status) == _END:
                return results
            if status == _DONE:
                results.append([])
                continue
            if status != _ROWS:
                message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                code = result.error_field(DiagnosticField.SQLSTATE) or b""
                raise LinkError(message.decode(errors="replace"), code.decode())
            decoders = [_DECODERS.get(result.ftype(column), bytes) for column in range(result.nfields)]
            results.append(
                [
                    tuple([decode(result.get_value(row, column) or b"") for column, decode in enumerate(decoders)])
                    for row in range(result.ntuples)
                ]
            )

    def _wait(self, writers: list[int]) -> None:
        if not wait_until_ready([self.socket], min(clocks.monotonic() + self.timeout, self.due_at), writers):
            raise LinkError("the server has gone silent")
        self._pq.consume_input()


_links: WeakSet[Link] = WeakSet()
# A forked child keeps its parent's links here, so that psycopg doesn't warn that they were never closed.
_inherited: list[Link] = []

threads.register_at_fork(after_in_child=lambda: _inherited.extend(_links))
