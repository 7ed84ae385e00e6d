"""A shared table in PostgreSQL, for the processes of many hosts."""

import itertools
import math
import re
import select
import zlib
from collections.abc import Collection
from contextlib import closing, suppress

from ..._runtime.callbacks import logger
from ..._values.errors import StateError, Unavailable
from ..._values.text import printable
from .._identity import SHARED_TABLE, Corrupt, identify
from .._shared.database import Database, Explaining, Removed, Row, Saved, Write
from .._url import Url
from . import sql
from .heartbeat import Heartbeat, steady_time
from .link import Link, LinkError, Rows, Statement

# As parts of `timeout`, and in this order: how long a member may stall in its turn, how long one waits for the turn
# before it looks into why, and how long the server may be silent. A call has time for another try after each.
_STALL, _WAIT, _SILENCE = 0.5, 0.6, 0.75
# On a table so large that a checkpoint would pass for a stall, they are parts of this many seconds for each held path.
_SECONDS_A_PATH = 100e-6
_READING_PATIENCE = 10.0

_LOCK_TIMEOUT, _NO_SUCH_RELATION = "55P03", "42P01"
# Classes of SQLSTATE that trying again won't mend: bad data, read-only, authorization, no such schema, no privilege.
_LASTING_CODES = ("22", "25006", "28", "3F", "42")
# libpq gives no code for a failure to connect.
_is_lasting = re.compile(r"authentication|password|pg_hba|does not exist|no such|denied|invalid|certificate").search


class PostgresDatabase(Database):
    def __init__(self, url: Url, timeout: float, member_ttl: float, on_corrupt: str) -> None:
        self.place = url.shown
        self._url = url
        self._name = url.table
        self._timeout = self._least_timeout = timeout
        self._ttl = member_ttl
        self._on_corrupt = on_corrupt
        self._explaining = Explaining(self._explain)
        self._heartbeat = Heartbeat(url, member_ttl, timeout * _SILENCE)
        self._lock_key = SHARED_TABLE.application_id, zlib.crc32(url.table.encode()) >> 1
        self._link: Link | None = None
        self._can_listen = False
        self._listens_as = 0
        self._damage: Corrupt | None = None
        # Of the turn under way:
        self._has_turn = False
        self._members: Rows = []
        self._began_at = self._silence = 0.0

    def load(self, since: int) -> Saved:
        with self._explaining:
            reading = (sql.READ_CHECKPOINT, self._name), (sql.READ_LOG_FOR_CHECKPOINT, self._name, since)
            if self._has_turn:
                checkpoints, log = self._run(*reading)
            else:
                _, checkpoints, log, _ = self._run((sql.BEGIN_READING,), *reading, (sql.COMMIT,))
        if self._heartbeat.member and not (checkpoints or log):
            raise Removed("The table was deleted.")
        return _as_saved(self.place, checkpoints, log)

    def begin(self, since: int, size: int) -> tuple[float, list[Row]]:
        self._timeout = max(self._least_timeout, size * _SECONDS_A_PATH)
        with self._explaining:
            self._listen()
            self._began_at, self._silence = steady_time(), self._heartbeat.silence()
            try:
                *_, log, self._members, [(now,)] = self._run(
                    *self._taking_the_turn(),
                    (sql.READ_LOG, self._name, since),
                    (sql.READ_MEMBERS, self._name),
                    (sql.READ_TIME,),
                )
            except LinkError as error:
                if error.code == _LOCK_TIMEOUT:
                    self._run((sql.END_A_STALLED_TURN, *self._lock_key, self._timeout * _STALL))
                raise
        self._has_turn, self._heartbeat.heard_at = True, steady_time()
        return now, list(map(Row._make, log))

    def enrol(self, member: int) -> None:
        with self._explaining:
            self._run((sql.EXTEND_AFTER_SILENCE, self._name, self._silence), (sql.ENROL, self._name, member, self._ttl))
        self._heartbeat.start(member, self._began_at)

    def dead(self, members: Collection[int]) -> list[int]:
        me = self._heartbeat.member
        alive = {member for member, _, _ in self._members}
        if any(is_quiet and member != me for member, is_quiet, _ in self._members):
            with self._explaining:
                _, overdue = self._run(
                    (sql.EXTEND_AFTER_SILENCE, self._name, self._silence), (sql.REMOVE_OVERDUE, self._name, me)
                )
            alive.difference_update(member for (member,) in overdue)
        return sorted(member for member in members if member not in alive)

    def commit(self, write: Write | None, wake: Collection[int], gone: Collection[int]) -> None:
        statements: list[Statement] = []
        if write is not None:
            statements.append((sql.APPEND, self._name, *write.entry))
            if write.checkpoint is not None:
                statements.append((sql.SAVE_CHECKPOINT, self._name, SHARED_TABLE.version, *write.checkpoint))
                statements.append((sql.TRIM, self._name, write.trim_before))
        if gone:
            statements.append((sql.REMOVE, self._name, _array(gone)))
        if wake:  # only then, since a NOTIFY makes the whole server's commits wait for each other
            statements.append((sql.WAKE, _array(wake)))
        with self._explaining:
            self._run(*statements, (sql.COMMIT,))
        self._has_turn = False

    def abort(self) -> None:
        if self._has_turn:
            with suppress(LinkError):
                self._run((sql.ROLLBACK,))
            self._has_turn = False

    def sleep(self, pipe: int, seconds: float | None) -> None:
        poll, link = select.poll(), self._link
        poll.register(pipe, select.POLLIN)
        try:
            if link is not None:
                if link.take_notifications():
                    return
                poll.register(link.socket, select.POLLIN)
            poll.poll(None if seconds is None else seconds * 1000)
            if link is not None:
                link.take_notifications()
        except LinkError:
            self._disconnect()

    def is_surely_alive(self) -> bool:
        return self._heartbeat.is_sure()

    def give_up_on(self, damage: Corrupt) -> None:
        with suppress(LinkError):
            self._run((sql.REMOVE, self._name, _array([self._heartbeat.member])))
        self.close()
        self._damage = damage

    def why_stuck(self) -> str:
        return "Its server is slow, or can't be reached."

    def close(self) -> None:
        self._heartbeat.stop()
        self._disconnect()

    # The connection

    def _run(self, *statements: Statement) -> list[Rows]:
        try:
            link = self._link or self._connect()
            link.patience = self._timeout * _SILENCE
            return link.run(*statements)
        except BaseException:
            self._disconnect()
            raise

    def _settings(self) -> Statement:
        return sql.SETTINGS, math.ceil(self._timeout * _STALL * 1000), math.ceil(self._timeout * _WAIT * 1000)

    def _taking_the_turn(self) -> list[Statement]:
        return [(sql.BEGIN,), self._settings(), (sql.TAKE_TURN, *self._lock_key)]

    def _connect(self) -> Link:
        link = self._link = Link(self._url.for_libpq, self._timeout * _SILENCE)
        [[(is_read_only, pid)]] = link.run((sql.ABOUT_THE_SERVER,))
        if is_read_only:
            raise LinkError("the server is read-only, as a replica is. Connect to the primary", "25006")
        self._can_listen = pid == link.pid  # behind a pooler it would hear nothing, and leave its LISTEN to others
        if not _has_schema(link, self.place):
            if self._heartbeat.member:
                raise Removed("The table was deleted.")
            creating = (sql.TAKE_TURN, SHARED_TABLE.application_id, -1)  # IF NOT EXISTS alone can race
            link.run((sql.BEGIN,), self._settings(), creating, *((text,) for text in sql.SCHEMA), (sql.COMMIT,))
        if self._damage is not None:
            damage, self._damage = self._damage, None
            self._set_aside(link, damage)
        return link

    def _listen(self) -> None:
        if self._link is None:
            self._run()
        if self._can_listen and self._listens_as != (member := self._heartbeat.member):
            self._run((b"UNLISTEN *",), (b"LISTEN writeguard_%d" % member,))
            self._listens_as = member

    def _disconnect(self) -> None:
        link, self._link, self._has_turn, self._listens_as = self._link, None, False, 0
        if link is not None:
            link.close()

    def _set_aside(self, link: Link, damage: Corrupt) -> None:
        *_, members, names = link.run(*self._taking_the_turn(), (sql.READ_MEMBERS, self._name), (sql.NAMES_IN_USE,))
        if not all(is_overdue for _, _, is_overdue in members):
            raise Unavailable(f"{damage} It can be dealt with once its other members have left.", self.place)
        if self._on_corrupt == "raise":
            raise StateError(f"{damage} Delete its rows to start empty.", self.place) from damage
        aside = next(name for n in itertools.count(1) if (name := f"{self._name}.corrupt-{n}",) not in names)
        removing = sql.REMOVE, self._name, _array([member for member, _, _ in members])
        link.run(*((text, self._name, aside) for text in sql.RENAME), removing, (sql.COMMIT,))
        logger.warning("%s Starting empty; it is kept as the table %s.", str(damage), printable(aside))

    def _explain(self, error: BaseException) -> Exception | None:
        if not isinstance(error, LinkError):
            return None
        if error.code == _NO_SUCH_RELATION:
            return Removed("The table was deleted.")
        message = f"Can't use the shared table {self.place}: {error}."
        if error.code == _LOCK_TIMEOUT:
            message = "Another member has had the turn for too long."
        will_last = error.code.startswith(_LASTING_CODES) if error.code else _is_lasting(str(error))
        return (StateError if will_last and not self._heartbeat.member else Unavailable)(message, self.place)


def read_saved(url: Url) -> tuple[Saved, set[int], float]:
    """Without joining: the table, its members that are alive, and the time."""
    try:
        with closing(Link(url.for_libpq, _READING_PATIENCE)) as link:
            if not _has_schema(link, url.shown):
                return Saved(None, []), set(), 0.0
            _, checkpoints, log, members, [(now,)], _ = link.run(
                (sql.BEGIN_READING,),
                (sql.READ_CHECKPOINT, url.table),
                (sql.READ_LOG_FOR_CHECKPOINT, url.table, 0),
                (sql.READ_MEMBERS, url.table),
                (sql.READ_TIME,),
                (sql.COMMIT,),
            )
    except LinkError as error:
        raise StateError(f"Can't read the shared table {url.shown}: {error}.", url.shown) from error
    alive = {member for member, _, is_overdue in members if not is_overdue}
    return _as_saved(url.shown, checkpoints, log), alive, now


def _has_schema(link: Link, place: str) -> bool:
    found: dict[str, set[str]] = {}
    for relation, column in link.run((sql.EXISTING_COLUMNS, _array(sql.COLUMNS)))[0]:
        found.setdefault(relation, set()).add(column)
    for relation, columns in found.items():
        if not columns >= sql.COLUMNS[relation]:
            raise StateError(f"{relation} in {place} is another program's table. Choose another schema.", place)
    return found.keys() == sql.COLUMNS.keys()


def _as_saved(place: str, checkpoints: Rows, log: Rows) -> Saved:
    checkpoint = None
    for version, *row in checkpoints:
        identify(place, SHARED_TABLE.application_id, version)
        checkpoint = Row._make(row)
    return Saved(checkpoint, list(map(Row._make, log)))


def _array(items: Collection[object]) -> str:
    return "{" + ",".join(map(str, items)) + "}"
