"""A shared table as its database has it."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing

import msgspec

from writeguard import HistoryEntry, Lock

from ..support.common import PROJECT


class Rows:
    """A new table on either database, with a way to run SQL on its rows, which PostgreSQL's names are given for."""

    def __init__(self, kind, request):
        self.kind = kind
        if kind == "sqlite":
            self.location = str(request.getfixturevalue("tmp_path") / "rows.db")
        else:
            self._server = request.getfixturevalue("server")
            self._database = self._server.new_database()
            self.location = self._server.url(self._database)

    def sql(self, statement, *values):
        if self.kind == "postgres":
            return self._server.sql(statement, *values, database=self._database)
        statement = statement.replace("writeguard_checkpoints", "checkpoint").replace("writeguard_", "")
        with closing(sqlite3.connect(self.location)) as database, database:
            return database.execute(statement.replace("%s", "?").replace("'default', ", ""), values).fetchall()

    def restore(self, name):
        """Put a table that a release wrote in place, and return the `seq`, locks, pins and history that it saw."""
        fixture = PROJECT / "tests/fixtures" / f"{name}.{'db' if self.kind == 'sqlite' else 'sql'}"
        if self.kind == "sqlite":
            shutil.copy(fixture, self.location)
        else:
            self.sql(f"SET ROLE app; {fixture.read_text()}")
            self.sql("UPDATE writeguard_members SET beat_at = 0, expires_at = 0")  # whatever this machine's date is
        seen = json.loads(fixture.with_name(f"{fixture.name}.json").read_bytes())
        locks, pins = (msgspec.convert(seen[name], tuple[Lock, ...]) for name in ("locks", "pins"))
        return seen["seq"], locks, pins, msgspec.convert(seen["history"], tuple[HistoryEntry, ...])

    def append(self, *changes):
        [(position, last)] = self.sql("SELECT position, body FROM writeguard_log ORDER BY position DESC LIMIT 1")
        body = json.dumps([position + 1, 1, json.loads(last)[2], False, changes]).encode()
        body = body.replace(b'"DEEP"', b"[" * 100_000 + b"]" * 100_000)
        self.sql("INSERT INTO writeguard_log VALUES ('default', %s, %s, %s)", position + 1, zlib.crc32(body), body)
        return position + 1

    def all(self):
        return [self.sql(f"SELECT * FROM writeguard_{name} ORDER BY position") for name in ("log", "checkpoints")]

    def version(self):
        return self.sql(
            "PRAGMA user_version" if self.kind == "sqlite" else "SELECT version FROM writeguard_checkpoints"
        )[0][0]
