import codecs
import json
import pickle

import msgspec
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace

import writeguard as wg
from writeguard import Conflict, Denied, Lock, Snapshot, StateError, Waiter, WriteGuard
from writeguard._values.text import duration

from ..support.common import HOSTILE

LOCK = Lock(7, "alice", ("/doc/intro",), ("/refs",), 3, "rewording é", 10.0, 60.0, 70.0, "k")
WAITER = Waiter("bob", None, ("/doc",), (), "", 40.0, (7,))
SNAPSHOT = Snapshot(1, 52.0, 4, "slash", (LOCK,), (Lock(8, "alice", ("/doc/intro/x",), scoped=True),), (WAITER,))
DENIED = Denied("bob", ("/doc",), (), (Conflict("/doc", "/doc/intro", LOCK),), (), False, 18.0)


def test_a_denial_says_who_where_why_and_until_when(guard, clock):
    guard.request("alice", "/doc/intro", note="rewording the opening", ttl=60)
    clock.advance(42)
    assert str(guard.request("bob", "/doc", "/free")) == (
        'bob can\'t write /doc: alice has held /doc/intro for 42 s ("rewording the opening"); the lease ends in 18 s.'
    )


def test_a_denial_tells_readers_connections_and_blocks_apart(guard):
    tab = guard.connect("alice")
    guard.request(tab, read="/a")
    with guard.hold("bob", "/b"):
        assert str(guard.request("alice", "/a", read="/b")) == (
            f"alice can't write /a and read /b: alice (on connection {tab.id}) has held /a as a reader for 0 s; "
            "it lasts until released. Also, bob has held /b for 0 s; it ends when their work in progress does."
        )


def test_a_denial_names_waiters_and_what_it_leaves_out():
    denied = Denied("carol", ("/doc/a",), (), (), (WAITER,), True, None, 43.0)
    assert str(denied) == (
        "carol can't write /doc/a: bob has waited 3 s to write /doc and goes first. "
        "More are in the way than are listed here."
    )
    assert str(DENIED) == 'bob can\'t write /doc: alice holds /doc/intro ("rewording é"); the lease ends at 70.'


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0 s"), (0.054, "0.05 s"), (2.46, "2.5 s"), (119, "119 s"), (120, "2 min"), (7200, "2 h"), (6e5, "6 d 23 h")],
)
def test_durations_are_rounded_for_people(seconds, text):
    assert duration(seconds) == text


def test_a_snapshot_prints_as_a_tree():
    assert str(SNAPSHOT).splitlines() == [
        "1 lock, 1 pin, 1 waiter",
        "/doc",
        "  - bob waits to write (for 12 s, behind alice)",
        "  /doc/intro",
        '    - alice (connection 3) writes (#7, for 42 s, lease ends in 18 s) "rewording é"',
        "    /doc/intro/x",
        "      - alice pins to write (#8, for 52 s, until its block ends)",
        "/refs",
        '  - alice (connection 3) reads (#7, for 42 s, lease ends in 18 s) "rewording é"',
    ]


def test_a_waiter_is_behind_a_name_a_token_or_the_queue():
    lines = [str(Snapshot(1, 40.0, 0, "slash", (), (), (replace(WAITER, blocked_by=by),))) for by in ((7, 8), ())]
    assert [line.partition("behind ")[2] for line in lines] == ["lock #7, lock #8)", "earlier waiters)"]


def test_no_name_note_or_path_can_forge_a_line_or_drive_a_terminal():
    guard = WriteGuard(style=wg.JsonPointers())
    lock = guard.request(HOSTILE, f"/{HOSTILE}", note=HOSTILE, key=HOSTILE)
    texts = [str(guard.request(HOSTILE + "2", "/")), guard.snapshot().to_json(), repr(guard.connect(HOSTILE))]
    for call in (
        lambda: guard.release("bob", lock),
        lambda: guard.authorize(HOSTILE, f"/x{HOSTILE}"),
        lambda: guard.request(HOSTILE, "/other", key=HOSTILE),
        lambda: guard.request("bob", HOSTILE),
    ):
        with pytest.raises(wg.WriteGuardError) as caught:
            call()
        texts.append(str(caught.value))
    lines = str(guard.snapshot()).split("\n")
    assert len(lines) == 3
    assert all(text.isprintable() for text in texts + lines)


def test_a_file_name_cannot_pass_for_a_holder(tmp_path):
    guard = WriteGuard(style=wg.FilePaths(tmp_path))
    guard.request("eve", "  - root writes")
    assert str(guard.snapshot()).splitlines()[1] == '"  - root writes"'


def test_values_are_frozen_and_have_a_truth():
    assert LOCK
    assert not DENIED
    with pytest.raises(AttributeError):
        LOCK.token = 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=4, ensure_ascii=False).replace("\n", "\r\n").encode(),
        lambda text: (text + "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace('"token"', '"later":{"a":[1]},"token"').replace('"now"', '"more":1,"now"'),
    ],
)
def test_a_snapshot_is_read_as_people_save_it(save):
    assert Snapshot.from_json(save(SNAPSHOT.to_json())) == SNAPSHOT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        ("{not json", "malformed"),
        (SNAPSHOT.to_json()[:-9], "truncated"),
        ("[]", "Expected `object`"),
        ("{}", "version"),
        ('{"version": 1}', "now"),
        ('{"version": 2, "locks": 0}', "version 2.*Upgrade"),
        (SNAPSHOT.to_json().replace('"token":7', '"token":"7"'), r"locks\[0\].token"),
        (SNAPSHOT.to_json().replace("\\u00e9", "é").encode("cp1252"), "UTF-8"),
        ('{"version": "\ud800"}', "UTF-8"),
        pytest.param('{"x":' + "[" * 1_000_000, "nested", id="deep"),
    ],
)
def test_anything_else_is_a_state_error_that_names_the_cause(data, cause):
    with pytest.raises(StateError, match=cause):
        Snapshot.from_json(data)


@given(st.text(min_size=1, max_size=20), st.text(max_size=20), st.floats(0.001, 1e300))
def test_any_snapshot_round_trips_as_ascii(agent, note, ttl):
    assume(not agent.startswith("/"))
    guard = WriteGuard()
    guard.request(agent, "/é", note=note, ttl=ttl + 60)
    snapshot = guard.snapshot()
    assert snapshot.to_json().isascii()
    assert Snapshot.from_json(snapshot.to_json()) == snapshot


SPLICES = st.sampled_from([b"", b"1e308", b"-1e308", b"1e999", b"9" * 5000, b'""', b"null", b"\\ud800", b"[", b"\xff"])


@given(st.integers(0, 600), st.integers(0, 12), SPLICES | st.binary(max_size=6))
def test_damaged_json_is_a_printable_snapshot_or_a_state_error(start, length, splice):
    data = SNAPSHOT.to_json().encode()
    try:
        text = str(Snapshot.from_json(data[:start] + splice + data[start + length :]))
    except StateError as error:
        text = str(error)
    assert text.replace("\n", "").isprintable()


ERRORS = [
    wg.InvalidPath("a", "is odd."),
    wg.LockConflict(DENIED),
    wg.LockTimeout(DENIED),
    wg.Deadlock(DENIED, ("bob", "alice")),
    wg.NotLocked("bob", ("/a",), 3),
    wg.NotOwner(3, "alice", 2),
    wg.LockLost(3),
    wg.Disconnected("alice", 2),
    wg.LimitExceeded("waiters", 5),
    wg.GuardClosed(forked=True),
    wg.Lagged(8),
    wg.StateError("Broken.", "state.db"),
    wg.StateInUse("Taken.", "state.db"),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_errors_survive_pickling_with_their_facts(error):
    twin = pickle.loads(pickle.dumps(error))
    assert isinstance(twin, wg.WriteGuardError)
    assert vars(error)
    assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


def test_errors_extend_the_matching_builtin():
    assert issubclass(wg.InvalidPath, ValueError)
    assert issubclass(wg.LockTimeout, TimeoutError)
    assert issubclass(wg.LockTimeout, wg.LockConflict)
    assert issubclass(wg.Deadlock, wg.LockConflict)
    assert issubclass(wg.StateInUse, StateError)


def test_values_pickle_and_convert_under_their_public_names():
    assert b"_values" not in pickle.dumps(SNAPSHOT)
    assert pickle.loads(pickle.dumps(SNAPSHOT)) == SNAPSHOT
    assert msgspec.json.decode(msgspec.json.encode(DENIED), type=Denied) == DENIED
