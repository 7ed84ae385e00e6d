import anyio
import httpx
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from writeguard import Snapshot
from writeguard.inspector import Inspector


def ask(app, url, method="GET", client="127.0.0.1", host="localhost:8000"):
    async def main():
        transport = httpx.ASGITransport(app, client=client and (client, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost", follow_redirects=True) as http:
            return await http.request(method, url, headers={"host": host})

    return anyio.run(main)


@pytest.mark.parametrize("framework", [Starlette, FastAPI])
@pytest.mark.parametrize("prefix", ["", "/debug/locks", "/snap"])
def test_it_mounts_under_any_prefix(guard, framework, prefix):
    guard.request("alice", "/a"), guard.request("b&b", "/b"), guard.request("b&b", "/c")
    app = framework()
    app.mount(prefix, Inspector(guard))
    page = ask(app, prefix or "/")
    assert page.headers["content-type"].startswith("text/html")
    assert "b&amp;b" in page.text
    for query, filters in {"?path=&agent=": {}, "?path=a": {"path": "/a"}, "?agent=b%26b": {"agent": "b&b"}}.items():
        assert Snapshot.from_json(ask(app, f"{prefix}/snapshot.json{query}").content) == guard.snapshot(**filters)


@pytest.mark.parametrize(
    ("client", "host", "status"),
    [
        *(
            ("127.0.0.1", host, 200)
            for host in ("localhost", "LOCALHOST:1", "127.0.0.2:80", "[::1]:8000", "a.b.localhost:1")
        ),
        *((client, "localhost", 200) for client in ("::1", "::ffff:127.0.0.1")),
        *((client, "localhost", 403) for client in ("192.0.2.1", "::ffff:192.0.2.1", "unknown", None)),
        *(("127.0.0.1", host, 403) for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example")),
        *(("127.0.0.1", host, 403) for host in ("", "0.0.0.0", "notlocalhost", "localhost:1@evil.example", "[::1]x")),
    ],
)
def test_it_answers_only_this_machine_unless_told_otherwise(guard, client, host, status):
    """The requests go straight to the app, so the addresses are only labels."""
    guard.request("secret-agent", "/a")
    for url in ("/", "/snapshot.json"):
        reply = ask(Inspector(guard), url, client=client, host=host)
        assert (reply.status_code, "secret-agent" in reply.text) == (status, status == 200)
        assert ask(Inspector(guard, allow_remote=True), url, client=client, host=host).status_code == 200


def test_it_is_read_only_and_its_errors_are_plain_text(guard):
    app = Inspector(guard)
    assert [ask(app, "/", method).status_code for method in ("POST", "DELETE", "HEAD")] == [405, 405, 200]
    assert ask(app, "/other").status_code == 404
    assert ask(app, "/?path=%ff").status_code == 400
    bad = ask(app, "/snapshot.json?path=<b>*")
    assert bad.status_code == 400
    assert "pattern" in bad.text
    assert bad.headers["content-type"].startswith("text/plain")
    guard.close()
    assert ask(app, "/").status_code == 503


def test_a_filter_comes_back_as_text(guard):
    assert 'value="&quot;&gt;&lt;b&gt;"' in ask(Inspector(guard), '/?agent="><b>').text


def test_wide_locks_and_crowded_places_are_cut_and_it_says_so(guard):
    guard.request("alice", *(f"/wide/{number}" for number in range(2000)))
    for number in range(30):
        guard.request(f"reader-{number}", read="/crowded")
    page = ask(Inspector(guard), "/").text
    assert "first 1,000 of their 2,001 paths" in page
    assert "and 10 others" in page
    assert ask(Inspector(guard), "/?path=/wide/999").text.count('href="?path=') == 1


def test_it_runs_as_a_whole_app_too(guard):
    async def talk(kind, *incoming):
        sent, incoming = [], list(incoming)

        async def receive():
            return {"type": incoming.pop(0)}

        async def send(message):
            sent.append(message["type"])

        await Inspector(guard)({"type": kind}, receive, send)
        return sent

    steps = ["lifespan.startup", "lifespan.shutdown"]
    assert anyio.run(talk, "lifespan", *steps) == [f"{step}.complete" for step in steps]
    assert anyio.run(talk, "websocket") == ["websocket.close"]


def test_bad_arguments_are_named(guard):
    with pytest.raises(TypeError, match="guard"):
        Inspector(None)
    with pytest.raises(TypeError, match="allow_remote"):
        Inspector(guard, allow_remote="false")
