"""All the SQL of a shared table on PostgreSQL. `$1` is the table's name, wherever one is needed.

Behind a pooler nothing is prepared or listened for, so no state is left in its session. No statement on the rows
goes by `search_path`, which another of the pooler's clients may have changed.
"""

import re
from collections.abc import Iterable

COLUMNS = {
    "writeguard_log": {"name", "position", "checksum", "body"},
    "writeguard_checkpoints": {"name", "version", "position", "checksum", "body"},
    "writeguard_members": {"name", "id", "ttl", "beat_at", "expires_at", "is_extended"},
}

ABOUT_THE_SERVER = b"SELECT current_setting('transaction_read_only')::boolean, pg_backend_pid()::bigint"
# This looks in every schema, even those that this role may not use.
EXISTING_COLUMNS = b"""
    SELECT nspname::text, relname::text, attname::text FROM pg_catalog.pg_class
    JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_catalog.pg_attribute ON attrelid = pg_class.oid AND attnum > 0
    WHERE relname = ANY($1::name[]) AND relpersistence <> 't'"""
SEARCH_PATH = b"SELECT unnest(current_schemas(false))::text"
FORGET_SET_SEARCH_PATH = b"SET LOCAL search_path TO DEFAULT"

# Transactions

# At this level, a statement after the lock sees all that was committed before it.
BEGIN = b"BEGIN ISOLATION LEVEL READ COMMITTED"
BEGIN_READING = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
COMMIT, ROLLBACK = b"COMMIT", b"ROLLBACK"

# $1 is the milliseconds for which this session may hold the others up, and $2 those for which it waits for them. The
# planner is also told not to scan, since it can't tell that only the last rows of one table's log are read.
SETTINGS = b"""
    SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('lock_timeout', $2, true),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
        set_config('enable_seqscan', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)"""

# The turn is an advisory lock of the transaction. Its waiters are served in order, and taking it writes nothing.
TAKE_TURN = b"SELECT pg_advisory_xact_lock($1::int, $2::int)"

# A client that stops halfway through a large message isn't idle, so no timeout ends it.
END_A_STALLED_TURN = b"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = $1::int::oid AND objid = $2::int::oid AND objsubid = 2
        AND datname = current_database() AND usename = current_user
        AND state = 'active' AND wait_event_type = 'Client' AND query_start < clock_timestamp() - $3 * interval '1 s'"""

# For that reason a large row is sent in parts, each a statement that shows progress. They are kept in settings of the
# transaction.
PART_BYTES = 256 << 10
KEEP_A_PART = b"SELECT set_config('writeguard.part_' || $1, encode($2::bytea, 'base64'), true) IS NULL"
_PARTS = b"""(SELECT string_agg(decode(current_setting('writeguard.part_' || n), 'base64'), ''::bytea ORDER BY n)
    FROM generate_series(1, $4::int) n)"""

WAKE = b"SELECT pg_notify('writeguard_' || member, '') FROM unnest($1::bigint[]) member"

# `now()` won't do: it is when the transaction began, which may be long before it had the turn.
_NOW = "date_part('epoch', clock_timestamp())"
# A live member beats five times in its ttl. This much of it without a beat means that it has died, or is cut off.
_QUIET = 0.6
_MARKER = -1  # The row at this position in the log is no entry. It is written only once, and shows a restore.


def from_parts(statement: bytes) -> bytes:
    """Change a statement that saves a row, so that its `$4` is the number of parts in place of the body."""
    return _PARTS.join(statement.rsplit(b"$4::bytea", 1))


class Statements:
    """The statements that name a relation, for one schema."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        quoted = '"' + schema.replace('"', '""') + '"'
        log, checkpoints, members = (f"{quoted}.{relation}" for relation in COLUMNS)

        self.create = (
            f"""CREATE TABLE IF NOT EXISTS {log} (
            name text, position bigint, checksum bigint NOT NULL, body bytea NOT NULL,
            PRIMARY KEY (name, position))""".encode(),
            f"""CREATE TABLE IF NOT EXISTS {checkpoints} (
            name text PRIMARY KEY, version bigint NOT NULL,
            position bigint NOT NULL, checksum bigint NOT NULL, body bytea NOT NULL)""".encode(),
            f"""CREATE TABLE IF NOT EXISTS {members} (
            name text, id bigint, ttl float8 NOT NULL, beat_at float8 NOT NULL, expires_at float8 NOT NULL,
            is_extended boolean NOT NULL, PRIMARY KEY (name, id))""".encode(),
        )

        # This reads the log from $2 on: at most $3 rows, of at most $4 bytes each. The reader has the first's body
        # already.
        self.read_log = f"""
            SELECT position, checksum, CASE WHEN position > $2 AND octet_length(body) <= $4 THEN body ELSE '' END
            FROM {log} WHERE name = $1 AND position >= $2 ORDER BY position LIMIT $3""".encode()
        # This is one row, since the others wait while it is read. It says whether any member but $2 has gone quiet.
        # A restore writes the marker anew, which changes its `xmin`. A failover or a copy of the disk starts a server.
        self.read_summary = f"""
            SELECT {_NOW}, date_part('epoch', now()), coalesce((SELECT version FROM {checkpoints} WHERE name = $1), 0),
                string_agg(id::text, ' '), bool_or(id <> $2 AND beat_at < {_NOW} - {_QUIET} * ttl),
                (SELECT xmin::text || ' ' || date_part('epoch', pg_postmaster_start_time())::bigint
                    FROM {log} WHERE name = $1 AND position = {_MARKER})
            FROM {members} WHERE name = $1""".encode()
        self.add_marker = f"INSERT INTO {log} VALUES ($1, {_MARKER}, 0, '')".encode()
        self.append = f"INSERT INTO {log} VALUES ($1, $2, $3, $4::bytea)".encode()
        self.set_version = f"UPDATE {checkpoints} SET version = $2 WHERE name = $1".encode()

        # Checkpoints. Loading is one statement, since another member may replace the checkpoint at any time. The log
        # is read from there, or from $2 if that is earlier, and only the checkpoint has a version above 0.
        saved = f"""
            SELECT version, position, checksum, body FROM {checkpoints} WHERE name = $1
            UNION ALL
            SELECT 0, position, checksum, body FROM {log} WHERE name = $1 AND position >= least(
                nullif($2::bigint, 0), coalesce((SELECT position FROM {checkpoints} WHERE name = $1), 0))"""
        self.load = saved.encode()
        self.size_of_load = f"SELECT coalesce(sum(octet_length(body)), 0) FROM ({saved}) saved".encode()
        self.identify_checkpoint = f"SELECT version, position, checksum FROM {checkpoints} WHERE name = $1".encode()
        self.add_checkpoint = f"INSERT INTO {checkpoints} VALUES ($1, $5, $2, $3, $4::bytea)".encode()
        # $5 is the checksum of the entry at its position, and the log is trimmed before $6.
        self.replace_checkpoint = f"""
            WITH replaced AS (
                UPDATE {checkpoints} SET position = $2, checksum = $3, body = $4::bytea
                WHERE name = $1 AND position < $2
                    AND EXISTS (SELECT FROM {log} WHERE name = $1 AND position = $2 AND checksum = $5)
                RETURNING name)
            DELETE FROM {log}
            WHERE name = $1 AND position > {_MARKER} AND position < $6 AND EXISTS (SELECT FROM replaced)""".encode()

        self.names_in_use = f"SELECT name FROM {log} UNION SELECT name FROM {checkpoints}".encode()
        self.rename = tuple(f"UPDATE {rows} SET name = $2 WHERE name = $1".encode() for rows in (log, checkpoints))

        # Members
        self.read_members = f"SELECT id, expires_at < {_NOW} FROM {members} WHERE name = $1".encode()
        # A reader can't try a row's lock. So this finds the rows that have been locked, while some transaction still
        # has such a lock.
        self.read_perhaps_fenced = f"""
            SELECT id FROM {members} m WHERE name = $1 AND xmax::text <> '0' AND EXISTS (
                SELECT FROM pg_catalog.pg_locks WHERE relation = m.tableoid AND mode = 'RowShareLock')""".encode()
        self.enrol = f"INSERT INTO {members} VALUES ($1, $2, $3::float8, {_NOW}, {_NOW} + $3::float8, false)".encode()
        self.beat = f"""
            UPDATE {members} SET beat_at = {_NOW}, expires_at = {_NOW} + ttl, is_extended = false
            WHERE name = $1 AND id = $2 RETURNING id""".encode()
        # $2 is the seconds since the caller last heard from the server. Run this before the caller's own beat.
        self.extend_after_silence = f"""
            UPDATE {members} SET expires_at = {_NOW} + ttl, is_extended = true WHERE name = $1 AND id IN (
                SELECT id FROM {members} WHERE name = $1 AND NOT is_extended
                    AND least($2::float8, {_NOW} - (SELECT max(beat_at) FROM {members} WHERE name = $1))
                        > {_QUIET} * ttl
                FOR NO KEY UPDATE SKIP LOCKED)""".encode()
        # These skip a row that is fenced. A plain DELETE would wait for it while holding the turn.
        removing = f"DELETE FROM {members} WHERE name = $1 AND id IN (SELECT id FROM {members} WHERE name = $1 AND"
        unfenced = "FOR UPDATE SKIP LOCKED) RETURNING id"
        self.remove_overdue = f"{removing} id <> $2 AND expires_at < {_NOW} {unfenced}".encode()
        self.remove = f"{removing} id = ANY($2::bigint[]) {unfenced}".encode()


def fence(schema: str, table: str, member: int) -> str:
    """Return a statement that locks the member's row, which stops a DELETE but not a heartbeat.

    It has no character that a driver could take for a parameter.
    """
    plain_schema, name = _escaped(schema, r"\+{:06X}"), _escaped(table, r"\U{:08X}")
    return (
        f'DO $$ BEGIN PERFORM FROM U&"{plain_schema}".writeguard_members '
        f"WHERE name = E'{name}' AND id = {member} FOR KEY SHARE; IF NOT FOUND THEN "
        "RAISE EXCEPTION 'writeguard has taken this process for dead, and its block has ended. Others may have "
        "written since, so roll back.'; END IF; END $$"
    )


def _escaped(name: str, escape: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", lambda match: escape.format(ord(match[0])), name)


def array(items: Iterable[object]) -> str:
    return "{" + ",".join(map(str, items)) + "}"
