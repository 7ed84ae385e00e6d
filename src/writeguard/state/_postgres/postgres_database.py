"""A shared table in PostgreSQL, for the processes of many hosts."""

import itertools
import math
import re
import zlib
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple, NoReturn
from urllib.parse import quote

import psycopg

from ..._platform import clocks, threads
from ..._runtime.callbacks import logger
from ..._values.errors import StateError, Unavailable
from ..._values.text import excerpt, printable
from .._identity import SHARED_TABLE, Corrupt, identify
from .._location import flaw_of_name, refuse_unless
from .._shared.database import Database, LogRow, Removed, Saved, Tail
from .._url import Url
from . import sql
from .heartbeat import Heartbeat
from .link import Link, LinkError, Rows, Statement

# These are parts of `timeout`: how long a member may stall in its turn, how long another waits for the turn before it
# checks why, and how long the server may be silent. After each, a call still has time for another try.
_STALL, _WAIT, _SILENCE = 0.5, 0.6, 0.75
# A sweep of a very large table could look like a stall, so `timeout` is at least this much for each held path.
_SECONDS_A_PATH = 100e-6
_SECONDS_A_BYTE = 0.2e-6  # The server is silent for longer while it unpacks or stores a large checkpoint.
_READERS_TIMEOUT = 10.0
_NO_LIMIT = 2**31 - 1

_LOCK_TIMEOUT, _NO_SUCH_RELATION = "55P03", "42P01"
# Trying again won't mend these classes of SQLSTATE: bad data, read-only, authorization, no such schema, no privilege.
_LASTING_CODES = ("22", "25006", "28", "3F", "42")
# libpq gives no code for a failure to connect, so its message has to do.
_is_lasting = re.compile(r"authentication|password|pg_hba|does not exist|no such|denied|invalid|certificate").search
# One of the URL's other hosts may answer later.
_may_pass = re.compile(r"refused|timeout|starting up|shutting down").search


class PostgresDatabase(Database):
    def __init__(self, url: Url, timeout: float, member_ttl: float, on_corrupt: str) -> None:
        self.location = url.shown
        self.busy = threads.RLock()
        self._url = url
        self._name = url.table
        self._timeout = self._least_timeout = timeout
        self._ttl = member_ttl
        self._on_corrupt = on_corrupt
        self._heartbeat = Heartbeat(url, member_ttl, timeout * _SILENCE)
        self._lock_key = SHARED_TABLE.application_id, zlib.crc32(url.table.encode()) >> 1
        self._link: Link | None = None
        self._can_listen = False
        self._listens_as = 0
        self._has_waited_in_vain = False  # Its last wait for the turn has timed out.
        self._schema: str | None = None  # This is chosen once, and from then on `_sql` names it.
        self._checkpoint: Rows = []  # This identifies the checkpoint that it loaded last.
        self._damage: Corrupt | None = None
        # These are about the read or the turn that is under way.
        self._has_turn = False
        self._members: set[int] = set()
        self._is_any_quiet = False
        self._version = 0
        self._began_at = self._silence = 0.0
        self._due_at = math.inf

    # Without the turn

    def load(self, start: int) -> Saved:
        self._connected()
        [[(size,)]] = self._run((self._sql.size_of_load, self._name, start))
        [rows] = self._transfer(size, (self._sql.load, self._name, start))
        if self._heartbeat.member and not rows:
            raise Removed("The table was deleted.")
        self._checkpoint = [row[:3] for row in rows if row[0]]
        return _as_saved(self.location, rows)

    def read(self, start: int, due_at: float) -> Tail | None:
        if self._link is None:
            return None
        self._due_at = due_at
        self._listen()
        tail = self._read_tail([self._settings()], start, _NO_LIMIT, _NO_LIMIT)
        self._due_at = math.inf
        return tail

    def are_alive(self, members: Collection[int]) -> bool:
        return not self._is_any_quiet and self._members.issuperset(members)

    def may_have_changed(self, position: int, checksum: int, storage: str) -> bool:
        tail = self._read_tail([self._settings()], position, 1, 0)
        is_the_same = tail.log == [(position, checksum, b"")] and tail.storage == storage
        return not is_the_same or self._heartbeat.member not in self._members

    def save_checkpoint(self, checkpoint: LogRow, of_entry: int, trim_before: int) -> None:
        replacing = self._sql.replace_checkpoint, self._name, *checkpoint, of_entry, trim_before
        self._transfer(len(checkpoint.body), (sql.BEGIN,), self._settings(), replacing, (sql.COMMIT,))

    # A turn

    def begin(self, start: int, most: int | None, held_paths: int) -> Tail:
        self._timeout = max(self._least_timeout, held_paths * _SECONDS_A_PATH)
        if self._has_waited_in_vain:
            self._has_waited_in_vain = False
            self._run((sql.END_A_STALLED_TURN, *self._lock_key, self._timeout * _STALL))
        return self._begin(start, most)

    def try_begin(self, start: int, most: int, due_at: float) -> Tail | None:
        if self._link is None:
            return None
        self._due_at = due_at
        return self._begin(start, most)

    def _begin(self, start: int, most: int | None) -> Tail:
        self._listen()
        limits = (_NO_LIMIT, _NO_LIMIT) if most is None else (most, sql.PART_BYTES)
        self._began_at, self._silence = clocks.steady_time(), self._heartbeat.silence()
        tail = self._read_tail(self._taking_the_turn(), start, *limits)
        self._has_turn, self._heartbeat.heard_at = True, clocks.steady_time()
        if not tail.storage:
            tail = self._read_tail([(self._sql.add_marker, self._name)], start, *limits)
        return tail

    def _read_tail(self, before: list[Statement], start: int, most_rows: int, most_bytes: int) -> Tail:
        asked_at = clocks.monotonic()
        *_, log, [(now, began, self._version, members, self._is_any_quiet, storage)] = self._run(
            *before,
            (self._sql.read_log, self._name, start, most_rows, most_bytes),
            (self._sql.read_summary, self._name, self._heartbeat.member),
        )
        self._members = set(map(int, members.split()))
        if self._version != SHARED_TABLE.version:
            identify(self.location, SHARED_TABLE.application_id, self._version)
        # The transaction began after it was asked for, so the time was read at least this much later.
        read_at = asked_at if self._has_turn else min(asked_at + max(0.0, now - began), clocks.monotonic())
        return Tail(list(map(LogRow._make, log)), now, read_at, self._version, storage)

    def enrol(self, member: int) -> None:
        self._run(self._extending(), (self._sql.enrol, self._name, member, self._ttl))
        self._heartbeat.start(member, self._began_at, self._sql)

    def dead(self, members: Collection[int]) -> list[int]:
        alive = self._members
        if self._is_any_quiet:
            _, overdue = self._run(self._extending(), (self._sql.remove_overdue, self._name, self._heartbeat.member))
            alive = alive - {member for (member,) in overdue}
        return sorted({*members} - alive)

    def dead_of_format_1(self, members: Collection[int]) -> list[int]:
        """Nobody gets more time for an outage here.

        The refusal rolls that back, so it would be given again at each try.
        """
        [overdue] = self._run((self._sql.remove_overdue, self._name, 0))
        self._members -= {member for (member,) in overdue}
        return sorted({*members} - self._members)

    def retire(self, members: Collection[int]) -> list[int]:
        [removed] = self._run((self._sql.remove, self._name, sql.array(members)))
        fenced = self._members - {member for (member,) in removed}
        return [member for member in members if member not in fenced]

    def commit(
        self, entry: LogRow | None, first_checkpoint: LogRow | None, wake: Collection[int], gone: Collection[int]
    ) -> None:
        statements: list[Statement] = []
        if entry is not None:
            statements.append(self._appending(entry))
            if first_checkpoint is not None:
                statements.append((self._sql.add_checkpoint, self._name, *first_checkpoint, SHARED_TABLE.version))
            elif self._version != SHARED_TABLE.version:
                statements.append((self._sql.set_version, self._name, SHARED_TABLE.version))
        if gone:
            statements.append((self._sql.remove, self._name, sql.array(gone)))
        if wake:  # It notifies only when it must, since a NOTIFY makes the whole server's commits wait for each other.
            statements.append((sql.WAKE, sql.array(wake)))
        self._run(*statements, (sql.COMMIT,))
        self._has_turn, self._due_at = False, math.inf

    def abort(self) -> None:
        if self._has_turn:
            with suppress(StateError, Removed):
                self._run((sql.ROLLBACK,))
        self._has_turn, self._due_at = False, math.inf

    def reset(self) -> None:
        self._disconnect()

    # The rest

    def take_wake_ups(self, is_readable: bool) -> bool:
        try:
            return self._link is not None and self._link.take_notifications(is_readable)
        except LinkError:
            self._disconnect()
            return True

    def wake_up_descriptor(self) -> int | None:
        return None if self._link is None else self._link.socket

    def is_surely_alive(self) -> bool:
        return self._heartbeat.is_sure()

    def fence_sql(self, member: int) -> str:
        return sql.fence(self._sql.schema, self._name, member)

    def give_up_on(self, damage: Corrupt) -> None:
        if self._link is not None:
            with suppress(StateError, Removed):
                self._run((self._sql.remove, self._name, sql.array([self._heartbeat.member])))
        self.close()
        self._damage = damage

    def why_stuck(self) -> str:
        return "Its server is slow, or can't be reached."

    def close(self) -> None:
        self._heartbeat.stop()
        self._disconnect()

    # Statements

    def _run(self, *statements: Statement) -> list[Rows]:
        link = self._link or self._connected()
        try:
            link.timeout, link.due_at = self._timeout * _SILENCE, self._due_at
            return link.run(*statements)
        except Exception as error:  # After an interrupt, `reset` disconnects.
            self._disconnect()
            self._fail(error)

    def _transfer(self, size: int, *statements: Statement) -> list[Rows]:
        """Run statements that move this many bytes."""
        usual, extra = self._timeout, size * _SECONDS_A_BYTE
        self._timeout, self.transfers_until = usual + extra, clocks.monotonic() + extra
        try:
            return self._run(*statements)
        finally:
            self._timeout, self.transfers_until = usual, -math.inf

    def _settings(self) -> Statement:
        return sql.SETTINGS, math.ceil(self._timeout * _STALL * 1000), math.ceil(self._timeout * _WAIT * 1000)

    def _taking_the_turn(self) -> list[Statement]:
        return [(sql.BEGIN,), self._settings(), (sql.TAKE_TURN, *self._lock_key)]

    def _extending(self) -> Statement:
        """Give all members more time if all have gone quiet, since that may be an outage and not their deaths."""
        return self._sql.extend_after_silence, self._name, self._silence

    def _appending(self, entry: LogRow) -> Statement:
        """Return the statement that appends an entry. A large one is first sent in parts, so as not to look stalled."""
        if len(entry.body) <= sql.PART_BYTES:
            return self._sql.append, self._name, *entry
        starts = range(0, len(entry.body), sql.PART_BYTES)
        for number, start in enumerate(starts, 1):
            self._run((sql.KEEP_A_PART, number, entry.body[start : start + sql.PART_BYTES]))
        return sql.from_parts(self._sql.append), self._name, entry.position, entry.checksum, len(starts)

    # The connection

    def _connected(self) -> Link:
        if self._link is None:
            link = None
            try:
                link = Link(self._url.for_libpq, self._timeout * _SILENCE, must_write=True)
                self._prepare(link)
            except BaseException as error:
                if link is not None:
                    link.close()
                self._fail(error)
            link.keeps_plans, self._link = self._can_listen, link
        return self._link

    def _prepare(self, link: Link) -> None:
        [[(is_read_only, pid)]] = link.run((sql.ABOUT_THE_SERVER,))
        if is_read_only:
            raise LinkError("the session is read-only")
        # A pooler gives another pid. Behind one, it would hear nothing, and leave its LISTEN to other clients.
        self._can_listen = pid == link.pid
        name, is_complete = find_schema(link, self._url, self._schema)
        if self._schema is None and (flaw := flaw_of_name(self._name)):
            exists = is_complete and link.run((sql.Statements(name).identify_checkpoint, self._name)) != [[]]
            refuse_unless(exists, "The URL's table", flaw, "Write its name as the other members do.")
        if not is_complete:
            if self._heartbeat.member:
                raise Removed("The table was deleted.")
            name = create_relations(link, self._url, self._schema, self._settings())
        self._schema, self._sql = name, sql.Statements(name)
        if self._damage is not None:
            damage, self._damage = self._damage, None
            self._set_aside(link, damage)

    def _listen(self) -> None:
        if self._link is None:
            self._connected()
        if self._can_listen and self._listens_as != (member := self._heartbeat.member):
            self._run((b"UNLISTEN *",), (b"LISTEN writeguard_%d" % member,))
            self._listens_as = member

    def _disconnect(self) -> None:
        link, self._link, self._has_turn, self._listens_as = self._link, None, False, 0
        self._due_at = math.inf
        if link is not None:
            link.close()

    def _set_aside(self, link: Link, damage: Corrupt) -> None:
        *_, members, names, checkpoint = link.run(
            *self._taking_the_turn(),
            (self._sql.read_members, self._name),
            (self._sql.names_in_use,),
            (self._sql.identify_checkpoint, self._name),
        )
        # Another member may have dealt with the damage, so this may be a sound table.
        if checkpoint != self._checkpoint:
            link.run((sql.ROLLBACK,))
            return
        if self._on_corrupt == "raise":
            raise damage.refused(
                f"delete the rows whose name is {excerpt(self._name)} from all of {', '.join(sql.COLUMNS)}"
            )
        overdue = [member for member, is_overdue in members if is_overdue]
        if len(link.run((self._sql.remove, self._name, sql.array(overdue)))[0]) < len(members):
            raise damage.while_members_remain()
        aside = next(name for n in itertools.count(1) if (name := f"{self._name}.corrupt-{n}",) not in names)
        link.run(*((text, self._name, aside) for text in self._sql.rename), (sql.COMMIT,))
        logger.warning("%s Starting empty; it is kept as the table %s.", str(damage), printable(aside))

    def _fail(self, error: BaseException) -> NoReturn:
        if not isinstance(error, LinkError):
            raise error
        self._has_waited_in_vain = error.code == _LOCK_TIMEOUT
        if error.code == _NO_SUCH_RELATION:
            raise Removed("The table was deleted.") from error
        message = f"Can't use the shared table {self.location}: {error}."
        if error.code == _LOCK_TIMEOUT:
            message = "Another member has had the turn for too long."
        is_a_replica = "session is read-only" in str(error) and not _may_pass(str(error))
        if is_a_replica:
            message = f"The server of {self.location} is read-only, as a replica is. Connect to the primary."
        will_last = is_a_replica or (error.code.startswith(_LASTING_CODES) if error.code else _is_lasting(str(error)))
        raise (StateError if will_last and not self._heartbeat.member else Unavailable)(
            message, self.location
        ) from error


def read_saved(url: Url) -> tuple[Saved, set[int], float]:
    """Return the table, its members that are alive, and the time, without joining it."""
    try:
        with closing(Link(url.for_libpq, _READERS_TIMEOUT, must_write=False)) as link:
            if not (found := find_schema(link, url, None)).is_complete:
                return Saved(None, []), set(), 0.0  # The reader refuses an empty table.
            statements = sql.Statements(found.schema)
            [[(size,)]] = link.run((statements.size_of_load, url.table, 0))
            link.timeout += size * _SECONDS_A_BYTE
            _, rows, members, fenced, [(now, *_)], _ = link.run(
                (sql.BEGIN_READING,),
                (statements.load, url.table, 0),
                (statements.read_members, url.table),
                (statements.read_perhaps_fenced, url.table),
                (statements.read_summary, url.table, 0),
                (sql.COMMIT,),
            )
    except LinkError as error:
        raise StateError(f"Can't read the shared table {url.shown}: {error}.", url.shown) from error
    alive = {member for member, is_overdue in members if not is_overdue or (member,) in fenced}
    return _as_saved(url.shown, rows), alive, now


def _as_saved(location: str, rows: Rows) -> Saved:
    checkpoint, log = None, []
    for version, *row in rows:
        if version:
            identify(location, SHARED_TABLE.application_id, version)
            checkpoint = LogRow._make(row)
        else:
            log.append(LogRow._make(row))
    return Saved(checkpoint, sorted(log))


# Choosing the schema for the three relations. Members that chose differently wouldn't exclude each other.


class ChosenSchema(NamedTuple):
    schema: str
    is_complete: bool  # It has all three relations.


def find_schema(link: Link, url: Url, settled: str | None) -> ChosenSchema:
    choice = _choose_schema(link, url, settled, (sql.BEGIN_READING,))
    link.run((sql.COMMIT,))
    return choice


def create_relations(link: Link, url: Url, settled: str | None, settings: Statement) -> str:
    """Make the relations. It looks for them again under a lock, since another role may be making them in its schema."""
    choice = _choose_schema(
        link, url, settled, (sql.BEGIN,), settings, (sql.TAKE_TURN, SHARED_TABLE.application_id, -1)
    )
    creating = () if choice.is_complete else sql.Statements(choice.schema).create
    link.run(*((text,) for text in creating), (sql.COMMIT,))
    return choice.schema


def _choose_schema(link: Link, url: Url, settled: str | None, *beginning: Statement) -> ChosenSchema:
    *_, columns, as_set, _, by_default = link.run(
        *beginning,
        (sql.EXISTING_COLUMNS, sql.array(sql.COLUMNS)),
        (sql.SEARCH_PATH,),
        (sql.FORGET_SET_SEARCH_PATH,),
        (sql.SEARCH_PATH,),
    )
    found: dict[str, dict[str, set[str]]] = {}
    for schema, relation, column in columns:
        found.setdefault(schema, {}).setdefault(relation, set()).add(column)
    # Behind a pooler, a `search_path` that was SET may be the pooler's own choice, or another client's.
    paths = [[name for (name,) in path] for path in (by_default, as_set)]
    chosen = url.schema or settled or _on_the_path(url, paths, set(found))
    relations = found.get(chosen, {})
    for relation, names in relations.items():
        if not names >= sql.COLUMNS[relation]:
            raise StateError(f"{relation} in {url.shown} is another program's table. Choose another schema.", url.shown)
    is_complete = relations.keys() == sql.COLUMNS.keys()
    if not is_complete and (others := sorted(found.keys() - {chosen})) and not _names_a_schema(url):
        raise StateError(
            f"The schema {excerpt(others[0])} of {url.shown} has writeguard's tables, and this role would make a "
            f"second set in {excerpt(chosen)}. To share the first, add schema={quote(others[0])} to the URL. For a "
            "separate set, name its schema in the same way.",
            url.shown,
        )
    return ChosenSchema(chosen, is_complete)


def _on_the_path(url: Url, paths: list[list[str]], in_use: set[str]) -> str:
    firsts = sorted({first for path in paths if (first := next((name for name in path if name in in_use), None))})
    if len(firsts) > 1:
        raise StateError(
            f"The schemas {excerpt(firsts[0])} and {excerpt(firsts[1])} of {url.shown} both have writeguard's tables, "
            "and a SET search_path on this connection has changed which is found. Add schema=NAME to the URL.",
            url.shown,
        )
    if not (candidates := firsts + paths[0] + paths[1]):
        names = f" {excerpt(min(in_use))} has writeguard's tables." if in_use else ""
        message = f"The role of {url.shown} has no schema that it may use on its search_path.{names}"
        raise StateError(f"{message} Add schema=NAME to the URL.", url.shown)
    return candidates[0]


def _names_a_schema(url: Url) -> bool:
    options = psycopg.conninfo.conninfo_to_dict(url.for_libpq).get("options")
    return url.schema is not None or re.search(r"search[_-]path=", str(options), re.I) is not None
