"""The example server as a real process, with real clients."""

import json
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL, PIPE

import jsonpatch
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from writeguard.state import read_state

from ..support.common import PATIENCE, PROJECT, python, running, until
from ..support.crowd import lost_updates, think
from ..support.ports import free_port, http_client

START = {"title": "Untitled", "sections": {"intro": "", "body": ""}, "todo": []}


class Server:
    def __init__(self, port, stack, child):
        self.address, self.stack, self.child = f"127.0.0.1:{port}", stack, child
        self.http = stack.enter_context(http_client(port))

    def get(self, path):
        return self.http.get(path).json()

    def read(self):
        reply = self.http.get("/document")
        return reply.json(), reply.headers["etag"]

    def patch(self, agent, etag, patch):
        return self.http.patch("/document", params={"agent": agent}, headers={"If-Match": etag}, json=patch)

    def document(self):
        return self.get("/document")

    def holders(self):
        return [lock["agent"] for lock in self.get("/locks/snapshot.json")["locks"]]

    def join(self, agent, **options):
        return self.stack.enter_context(
            connect(f"ws://{self.address}/ws?agent={agent}", proxy=None, max_queue=None, **options)
        )


@contextmanager
def serve(sandbox, *options, workers=1):
    port = free_port()
    command = [PROJECT / "docs/examples/document_server.py", f"--port={port}", f"--workers={workers}", *options]
    with running(sandbox, *command, stdout=DEVNULL, stderr=PIPE, text=True) as child:
        # In two parts, since Windows takes DEVNULL for a terminal, and uvicorn then colours the address.
        assert any("running on" in line and f"http://127.0.0.1:{port}" in line for line in child.stderr)
        try:
            for _ in range(workers if workers > 1 else 0):
                assert any("Application startup complete" in line for line in child.stderr)
            with ExitStack() as stack:
                yield Server(port, stack, child)
        finally:
            child.terminate()  # which ends its workers too
            child.wait()
        assert "Traceback" not in child.stderr.read()


def hear(client, *kinds):
    while (message := json.loads(client.recv(PATIENCE)))["type"] not in kinds:
        pass
    return message


def say(client, kind, **fields):
    client.send(json.dumps({"type": kind, **fields}))
    reply = hear(client, "ok", "error")
    return reply.get("error") or reply["result"]


def retitle(title):
    return [{"op": "replace", "path": "/title", "value": title}]


@contextmanager
def client_process(sandbox, server, agent):
    """A client in a process of its own. The function that comes with it sends a message and returns the reply."""
    url = f"ws://{server.address}/ws?agent={agent}"
    with running(sandbox, PROJECT / "tests/children/client.py", url, stdin=PIPE, stdout=PIPE, text=True) as child:

        def tell(kind, **fields):
            print(json.dumps({"type": kind, **fields}), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield child, tell


def test_clients_lock_patch_and_hear_of_each_other(sandbox):
    with serve(sandbox, "--ttl=600") as server:
        alice = server.join("alice")
        assert say(alice, "patch", patch=retitle("No lock")) == "NotLocked"
        assert server.document() == START
        lock = say(alice, "lock", paths=["/title"], note="naming it")
        bob = server.join("bob")
        welcome = hear(bob, "welcome")
        assert (welcome["document"], welcome["snapshot"]["locks"]) == (START, [lock])
        assert say(bob, "lock", paths=[""]) == say(bob, "patch", patch=retitle("Bob's")) == "LockConflict"
        assert say(bob, "unlock", token=lock["token"]) == "NotOwner"
        assert server.document() == START
        assert say(alice, "patch", patch=retitle("Hers")) is None
        assert server.document() == START | {"title": "Hers"}
        assert hear(bob, "patched") == {"type": "patched", "agent": "alice", "patch": retitle("Hers")}
        assert say(alice, "renew")[0]["expires_at"] > lock["expires_at"]
        assert say(alice, "unlock", token=lock["token"])
        assert [hear(bob, "event")["event"]["kind"] for _ in range(2)] == ["updated", "released"]
        assert server.holders() == []


def test_a_patch_over_http_needs_an_etag_from_after_the_last_write_there(sandbox):
    with serve(sandbox, "--ttl=600") as server:
        bob, (_, etag) = server.join("bob"), server.read()
        hear(bob, "welcome")
        assert server.patch("alice", etag, retitle("First tab")).status_code == 200
        assert hear(bob, "patched")["patch"] == retitle("First tab")
        stale = server.patch("alice", etag, retitle("Second tab"))
        assert stale.status_code == 412
        assert "wrote /title" in stale.text
        assert server.patch("alice", f"W/{etag}", [{"op": "add", "path": "/todo/-", "value": 1}]).status_code == 200
        say(bob, "lock", paths=["/sections"])
        _, etag = server.read()
        for status, *request in [
            (423, "alice", etag, [{"op": "remove", "path": "/sections/body"}]),
            (412, "alice", '"1"', retitle("Made up")),
            (412, "alice", '"9999999999999999"', retitle("Made up")),
            (428, "alice", "*", retitle("Blind")),
            (428, "alice", "", retitle("Blind")),
            (413, "alice", etag, retitle("x" * 1_000_000)),
            (400, "", etag, retitle("Nameless")),
            (400, "alice", etag, {}),
            (400, "alice", etag, [*retitle("Half done"), {"op": "test", "path": "/todo", "value": 1}]),
        ]:
            assert server.patch(*request).status_code == status
        assert server.document() == START | {"title": "First tab", "todo": [1]}


@pytest.mark.posix
@pytest.mark.slow
def test_clients_that_retry_after_412_lose_no_update_on_several_workers(sandbox, tmp_path):
    def add_one(agent, is_honest):
        while True:
            document, etag = server.read()
            think()
            patch = [{"op": "add", "path": "/title", "value": document["title"] + "x"}]
            reply = server.patch(agent, etag if is_honest else server.read()[1], patch)
            if reply.status_code not in (412, 423):
                return reply.raise_for_status()

    def lost(is_honest):
        return lost_updates(lambda agent: add_one(agent, is_honest), lambda: len(server.document()["title"]), each=5)

    with serve(sandbox, f"--table={tmp_path / 'locks.db'}", workers=3) as server:
        assert lost(is_honest=True) == 0
        until(lambda: lost(is_honest=False))


def test_a_client_saves_twice_with_the_etag_of_the_last_reply_which_has_the_document(sandbox):
    with serve(sandbox) as server:
        _, etag = server.read()
        server.patch("bob", etag, [{"op": "replace", "path": "/sections/body", "value": "Bob's"}]).raise_for_status()
        for title in ("One", "Two"):
            reply = server.patch("alice", etag, retitle(title))
            assert (reply.status_code, reply.json()) == (200, server.document())
            etag = reply.headers["etag"]
        assert (reply.json()["title"], reply.json()["sections"]["body"]) == ("Two", "Bob's")


class Editor:
    """A client that keeps its own copy of the document, by applying the patches that it hears of."""

    def __init__(self, server, agent):
        self.socket = server.join(agent)
        welcome = hear(self.socket, "welcome")
        self.document, self.stamp = welcome["document"], welcome["stamp"]

    def say(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))
        while (message := hear(self.socket, "ok", "error", "patched"))["type"] == "patched":
            self.document = jsonpatch.apply_patch(self.document, message["patch"])
        self.stamp = message["stamp"]
        return message.get("error") or message["result"]

    def patch_unlocked(self, *patch):
        return self.say("patch", patch=patch, since=self.stamp)


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_index_that_has_come_to_mean_another_item_is_refused(sandbox, has_ids):
    items = [{"id" if has_ids else "name": name, "done": False} for name in "abc"]
    with serve(sandbox, "--ttl=600") as server:
        bob = Editor(server, "bob")
        assert bob.patch_unlocked({"op": "replace", "path": "/todo", "value": items}) is None
        alice = Editor(server, "alice")  # She sees three items, and means to tick b.
        stamp, second = alice.stamp, "/todo/id=b" if has_ids else "/todo/0"
        assert bob.patch_unlocked({"op": "remove", "path": "/todo/id=a" if has_ids else "/todo/0"}) is None
        assert alice.say("lock", paths=["/todo/1"]) == "ValueError"
        assert alice.say("lock", paths=["/todo/1"], since=stamp) == ("ValueError" if has_ids else "Stale")
        assert alice.say("lock", paths=[second], since=alice.stamp)["paths"] == [second]
        assert alice.say("patch", patch=[{"op": "replace", "path": f"{second}/done", "value": True}]) is None
        assert server.document()["todo"] == [items[1] | {"done": True}, items[2]]


def test_a_holder_alone_is_told_that_it_is_wanted_and_the_waiter_works_on_meanwhile(sandbox):
    with serve(sandbox, "--ttl=600") as server:
        alice, bob, other_tab = server.join("alice"), server.join("bob"), server.join("alice")
        lock = say(alice, "lock", paths=["/title"])
        bob.send(json.dumps({"type": "lock", "paths": ["/title"], "wait": 100, "id": "mine"}))
        assert hear(alice, "wanted") == {"type": "wanted", "by": "bob", "lock": lock}
        assert say(bob, "lock", paths=["/todo"])["paths"] == ["/todo"]
        say(alice, "patch", patch=retitle("Hers")), say(alice, "unlock", token=lock["token"])
        assert [hear(bob, "patched", "ok").get("id") for _ in range(2)] == [None, "mine"]
        assert hear(other_tab, "wanted", "patched")["type"] == "patched"


def edit_at_random(editor, name, count):
    """Returns what was acknowledged, as pairs of an item's id and what was done to it."""
    chance, done = random.Random(name), []
    for number in range(count):
        ids = [item["id"] for item in editor.document["todo"]]
        kind, new = chance.choice(["edit", "edit", "edit", "insert", "move", "delete"]), f"{name}-{number}"
        id = new if kind == "insert" or len(ids) < 3 else chance.choice(ids[:5])
        if isinstance(lock := editor.say("lock", paths=[path := f"/todo/id={id}"], wait=PATIENCE), str):
            continue
        think()
        marks = next((item["marks"] for item in editor.document["todo"] if item["id"] == id), [])
        place = chance.choice(["/todo/0", "/todo/-", f"/todo/id={chance.choice([*ids, id])}"])
        kind, operation = {
            "edit": (new, {"op": "replace", "path": f"{path}/marks", "value": [*marks, new]}),
            "insert": ("insert", {"op": "add", "path": place, "value": {"id": id, "marks": []}}),
            "move": ("move", {"op": "move", "from": path, "path": place}),
            "delete": ("delete", {"op": "remove", "path": path}),
        }["insert" if id == new else kind]
        if (refusal := editor.say("patch", patch=[operation], token=lock["token"])) is None:
            done.append((id, kind))
        assert refusal in (None, "ValueError")  # Others' locks never stop it, but an item may have been deleted.
        editor.say("unlock", token=lock["token"])
    return done


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.posix)])
@pytest.mark.slow
def test_clients_that_edit_insert_move_and_delete_at_once_lose_and_misplace_nothing(sandbox, tmp_path, workers):
    options = ["--ttl=600", *[f"--table={tmp_path / 'locks.db'}"] * (workers > 1)]
    with serve(sandbox, *options, workers=workers) as server, ThreadPoolExecutor(6) as pool:
        editors = [Editor(server, f"user-{number % 3}") for number in range(6)]
        done = [step for steps in pool.map(edit_at_random, editors, "abcdef", [50] * 6) for step in steps]
        document = server.document()
        for editor in editors:
            editor.say("renew")
            assert editor.document == document
    alive = {id for id, kind in done if kind == "insert"} - {id for id, kind in done if kind == "delete"}
    edits = {id: sorted(kind for each, kind in done if each == id and "-" in kind) for id in alive}
    assert {item["id"]: sorted(item["marks"]) for item in document["todo"]} == edits
    assert len(document["todo"]) == len(alive)
    assert min(Counter(kind if "-" not in kind else "edit" for _, kind in done).values()) > 15


def test_a_malformed_message_gets_an_error_and_changes_nothing(sandbox):
    def patch(*operations):
        return json.dumps({"type": "patch", "patch": retitle("Half done") + list(operations)})

    nest = [{"op": "add", "path": "/todo" + "/0" * depth, "value": []} for depth in range(1, 120)]
    double = [{"op": "copy", "from": "", "path": f"/{number}"} for number in range(60)]
    messages = [
        *("", "{not json", "[]", "null", b"\xff", '{"type": "dance"}', '{"type": "lock"}', "[" * 100_000),
        *('{"type": "lock", "paths": []}', '{"type": "lock", "paths": ["a"]}', '{"type": "unlock", "token": "1"}'),
        *('{"type": "lock", "paths": ["/\\ud800"]}', '{"type": "patch", "patch": [' + "[" * 100_000),
        *(patch(7), patch({"op": "add"}), patch({"op": "remove", "path": "/absent"}), patch(*nest), patch(*double)),
        *(patch({"op": "test", "path": "/title", "value": 1}), patch({"op": "add", "path": "/title/0", "value": 1})),
        patch({"op": "add", "path": "/todo/x", "value": 1}),
    ]
    with serve(sandbox, "--ttl=600") as server:
        alice = server.join("alice")
        assert say(alice, "lock", paths=[""])["paths"] == ["/"]
        for message in messages:
            alice.send(message)
            assert hear(alice, "ok", "error")["type"] == "error", message[:80]
            assert server.document() == START
            assert server.holders() == ["alice"]
        for invalid in ({"type": "dance"}, {"type": "lock"}, {"type": "renew", "extra": 1}, {}):
            alice.send(json.dumps(invalid | {"id": 7}))
            assert hear(alice, "error")["id"] == 7
        for agent, options in (("", {}), ("/title", {}), ("eve", {"origin": "https://elsewhere.example"})):
            with pytest.raises(InvalidStatus):
                server.join(agent, **options)


@pytest.mark.parametrize(("grace", "ending"), [("0", "swept"), ("0.1", "expired")])
def test_a_killed_client_loses_its_locks(sandbox, grace, ending):
    with (
        serve(sandbox, "--ttl=600", f"--grace={grace}") as server,
        client_process(sandbox, server, "alice") as (child, tell),
    ):
        bob = server.join("bob")
        assert tell("lock", paths=["/title"])["type"] == "ok"
        assert server.holders() == ["alice"]
        child.kill()
        until(lambda: hear(bob, "event")["event"]["kind"] == ending)
        say(bob, "lock", paths=["/title"]), say(bob, "patch", patch=retitle("Bob's"))
        assert server.document()["title"] == "Bob's"


@pytest.mark.posix
def test_a_client_that_freezes_past_its_lease_cannot_write(sandbox):
    with serve(sandbox, "--ttl=1") as server, client_process(sandbox, server, "alice") as (child, tell):
        bob = server.join("bob")
        hear(bob, "welcome")
        token = tell("lock", paths=["/title"])["result"]["token"]
        child.send_signal(signal.SIGSTOP)
        until(lambda: hear(bob, "event")["event"]["kind"] == "expired")
        bob.send(json.dumps({"type": "lock", "paths": ["/title"]}))
        bob.send(json.dumps({"type": "patch", "patch": retitle("Bob's")}))
        hear(bob, "patched")
        child.send_signal(signal.SIGCONT)
        for fence in ({"token": token}, {}):
            assert tell("patch", patch=retitle("Stale"), **fence)["error"] in ("LockConflict", "NotLocked")
            assert server.document()["title"] == "Bob's"


def test_a_client_reconnects_and_adopts(sandbox):
    with serve(sandbox, "--ttl=600", "--grace=300") as server:
        first, bob = server.join("alice"), server.join("bob")
        hear(bob, "welcome")
        token = say(first, "lock", paths=["/title"])["token"]
        first.close()
        until(lambda: hear(bob, "event")["event"]["kind"] == "updated")
        second = server.join("alice")
        assert say(second, "patch", patch=retitle("Too soon")) == "LockConflict"
        assert server.document() == START
        assert [lock["token"] for lock in say(second, "adopt")] == [token]
        assert say(second, "patch", patch=retitle("Back"), token=token) is None
        assert server.document()["title"] == "Back"


@pytest.mark.posix
def test_several_workers_share_the_locks_and_the_document_which_outlasts_them(sandbox, tmp_path):
    options = "--ttl=600", f"--table={tmp_path / 'locks.db'}"
    with serve(sandbox, *options, workers=3) as server, ThreadPoolExecutor(12) as pool:
        clients = list(pool.map(server.join, map(str, range(12))))
        for client in clients:
            hear(client, "welcome")
        answers = list(pool.map(lambda client: say(client, "lock", paths=["/title"]), clients))
        assert answers.count("LockConflict") == 11
        [holder] = [client for client, answer in zip(clients, answers, strict=True) if answer != "LockConflict"]
        assert say(holder, "patch", patch=retitle("Shared")) is None
        assert [hear(client, "patched")["patch"] for client in clients if client is not holder] == [
            retitle("Shared")
        ] * 11
        assert sum(file.name.isdigit() for file in (tmp_path / "locks.db-members").iterdir()) == 3
    with serve(sandbox, *options) as server:
        assert server.document()["title"] == "Shared"


@pytest.mark.parametrize(("options", "cause"), [(["--workers=2"], "--table"), (["--table=."], "folder")])
def test_bad_options_end_it_before_any_worker_starts(sandbox, tmp_path, options, cause):
    result = python(sandbox, PROJECT / "docs/examples/document_server.py", *options, cwd=tmp_path)
    assert result.returncode != 0
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.posix
@pytest.mark.slow
def test_a_graceful_restart_of_the_workers_loses_no_lock(sandbox, tmp_path):
    def workers():
        return {member.pid for member in read_state(table).members}

    table = tmp_path / "locks.db"
    with serve(sandbox, "--ttl=600", "--grace=0", f"--table={table}", workers=2) as server:
        clients, old = [server.join(f"user-{number}") for number in range(8)], workers()
        tokens = [say(client, "lock", paths=[f"/{number}"])["token"] for number, client in enumerate(clients)]
        server.child.send_signal(signal.SIGHUP)
        for client in clients:
            with pytest.raises(ConnectionClosed):
                hear(client, "nothing")
        until(lambda: len(now := workers()) == 2 and now.isdisjoint(old))
        assert say(server.join("newcomer"), "lock", paths=["/0"]) == "LockConflict"
        for number, token in enumerate(tokens):
            client = server.join(f"user-{number}")
            assert [lock["token"] for lock in say(client, "adopt")] == [token]
            assert say(client, "patch", patch=[{"op": "add", "path": f"/{number}", "value": 1}], token=token) is None
        assert server.document() == START | {str(number): 1 for number in range(8)}
