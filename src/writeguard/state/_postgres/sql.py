"""All the SQL of a shared table on PostgreSQL. `$1` is the table's name, wherever one is needed.

There is no session state here but `LISTEN`, so it works through a pooler in transaction mode.
"""

COLUMNS = {
    "writeguard_log": {"name", "position", "checksum", "body"},
    "writeguard_checkpoints": {"name", "version", "position", "checksum", "body"},
    "writeguard_members": {"name", "id", "ttl", "beat_at", "expires_at", "is_extended"},
}

SCHEMA = (
    b"""CREATE TABLE IF NOT EXISTS writeguard_log (
        name text, position bigint, checksum bigint NOT NULL, body bytea NOT NULL, PRIMARY KEY (name, position))""",
    b"""CREATE TABLE IF NOT EXISTS writeguard_checkpoints (
        name text PRIMARY KEY, version bigint NOT NULL,
        position bigint NOT NULL, checksum bigint NOT NULL, body bytea NOT NULL)""",
    b"""CREATE TABLE IF NOT EXISTS writeguard_members (
        name text, id bigint, ttl float8 NOT NULL,
        beat_at float8 NOT NULL, expires_at float8 NOT NULL, is_extended boolean NOT NULL, PRIMARY KEY (name, id))""",
)

ABOUT_THE_SERVER = b"SELECT current_setting('transaction_read_only')::boolean, pg_backend_pid()::bigint"
EXISTING_COLUMNS = b"""
    SELECT relation, attname::text FROM unnest($1::text[]) relation
    JOIN pg_attribute ON attrelid = to_regclass(relation) AND attnum > 0"""

# Transactions

BEGIN = b"BEGIN ISOLATION LEVEL READ COMMITTED"  # so that a statement after the lock sees what was committed before it
BEGIN_READING = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
COMMIT, ROLLBACK = b"COMMIT", b"ROLLBACK"

# $1 is the milliseconds for which this may hold the others up, and $2 those for which it waits for them.
# The planner can't tell that only the last rows of one table's log are read, and would scan every table's.
SETTINGS = b"""
    SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('lock_timeout', $2, true),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
        set_config('enable_seqscan', 'off', true)"""

# An advisory lock of the transaction: its waiters are served in order, and taking it writes nothing.
TAKE_TURN = b"SELECT pg_advisory_xact_lock($1::int, $2::int)"

# A client that stops halfway through a large message isn't idle, so no timeout ends it.
END_A_STALLED_TURN = b"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = $1::int::oid AND objid = $2::int::oid AND objsubid = 2
        AND datname = current_database() AND usename = current_user
        AND state = 'active' AND wait_event_type = 'Client' AND query_start < clock_timestamp() - $3 * interval '1 s'"""

# The log

READ_LOG = b"SELECT position, checksum, body FROM writeguard_log WHERE name = $1 AND position >= $2 ORDER BY position"
READ_CHECKPOINT = b"SELECT version, position, checksum, body FROM writeguard_checkpoints WHERE name = $1"
READ_LOG_FOR_CHECKPOINT = b"""
    SELECT position, checksum, body FROM writeguard_log WHERE name = $1
        AND position >= least(
            nullif($2::bigint, 0), coalesce((SELECT position FROM writeguard_checkpoints WHERE name = $1), 0))
    ORDER BY position"""
APPEND = b"INSERT INTO writeguard_log VALUES ($1, $2, $3, $4)"
SAVE_CHECKPOINT = b"""
    INSERT INTO writeguard_checkpoints VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (name) DO UPDATE SET position = $3, checksum = $4, body = $5"""
TRIM = b"DELETE FROM writeguard_log WHERE name = $1 AND position < $2"
WAKE = b"SELECT pg_notify('writeguard_' || member, '') FROM unnest($1::bigint[]) member"

NAMES_IN_USE = b"SELECT name FROM writeguard_log UNION SELECT name FROM writeguard_checkpoints"
RENAME = (
    b"UPDATE writeguard_log SET name = $2 WHERE name = $1",
    b"UPDATE writeguard_checkpoints SET name = $2 WHERE name = $1",
)

# Members. `now()` is when the transaction began, which may be long before it had the turn.

_NOW = b"date_part('epoch', clock_timestamp())"
# A live member beats five times in its ttl. This much of it without a beat means that it has died, or is cut off.
_QUIET = b"0.6"

READ_TIME = b"SELECT %b" % _NOW
READ_MEMBERS = b"""
    SELECT id, beat_at < %b - %b * ttl, expires_at < %b FROM writeguard_members WHERE name = $1""" % (
    _NOW,
    _QUIET,
    _NOW,
)
ENROL = b"INSERT INTO writeguard_members VALUES ($1, $2, $3::float8, %b, %b + $3::float8, false)" % (_NOW, _NOW)
BEAT = b"""
    UPDATE writeguard_members SET beat_at = %b, expires_at = %b + ttl, is_extended = false
    WHERE name = $1 AND id = $2 RETURNING id""" % (_NOW, _NOW)
# $2 is the seconds since the caller last heard from the server. It comes before the caller's own beat.
EXTEND_AFTER_SILENCE = b"""
    UPDATE writeguard_members SET expires_at = %b + ttl, is_extended = true WHERE name = $1 AND id IN (
        SELECT id FROM writeguard_members WHERE name = $1 AND NOT is_extended
            AND least($2::float8, %b - (SELECT max(beat_at) FROM writeguard_members WHERE name = $1)) > %b * ttl
        FOR UPDATE SKIP LOCKED)""" % (_NOW, _NOW, _QUIET)
REMOVE_OVERDUE = b"DELETE FROM writeguard_members WHERE name = $1 AND id <> $2 AND expires_at < %b RETURNING id" % _NOW
REMOVE = b"DELETE FROM writeguard_members WHERE name = $1 AND id = ANY($2::bigint[])"
