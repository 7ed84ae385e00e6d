"""A throwaway PostgreSQL, a PgBouncer before it, and a relay that can misbehave. The benchmarks use them too."""

import glob
import itertools
import os
import select
import shutil
import signal
import socket
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL
from types import SimpleNamespace

import psycopg

from writeguard.testing import Sandbox

from .common import until
from .ports import free_port

PASSWORD = "s3cret-word"


def program(name):
    """Debian keeps a server's programs off the PATH."""
    folders = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


class Client:
    """Of a server that the tests have started."""

    def __init__(self, port):
        self.port = port

    def sql(self, statement, *values, database="postgres"):
        with psycopg.connect(host="127.0.0.1", port=self.port, user="admin", dbname=database, autocommit=True) as admin:
            cursor = admin.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def end_backends(self):
        self.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")

    def new_database(self):
        self.sql(f"CREATE DATABASE {(name := f'db{uuid.uuid4().hex}')} OWNER app")
        return name

    def url(self, database, port=None, table=None):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{port or self.port}/{database}" + f"?table={table}" * bool(table)


class Server(Client):
    """In a folder of its own, on a free port of the loopback address. Its role `app` is no superuser."""

    def __init__(self):
        self._stack = ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="writeguard-pg-")))
        self._sandbox = Sandbox(self.folder / "sandbox")
        # PostgreSQL refuses to run as root.
        self._user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        if self._user:
            os.chown(self.folder, 65534, 65534)
        super().__init__(free_port())
        self._numbers, self._process = itertools.count(), None

    def __enter__(self):
        with self._stack:
            self.tool(
                "initdb",
                "--pgdata=data",
                "--username=admin",
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync",
                "--auth=trust",
            )
            (self.folder / "data/pg_hba.conf").write_text(
                "host all,replication admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            )
            self._stack.callback(self.crash)
            self.start()
            self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def tool(self, name, *args):
        result = self._sandbox.run([program(name), *args], cwd=self.folder, capture_output=True, **self._user)
        assert result.returncode == 0, result.stderr

    def client_tool(self, name, *args):
        self.tool(name, "--host=127.0.0.1", f"--port={self.port}", "--username=admin", *args)

    def _launch(self, port, name, *args):
        child = self._sandbox.popen([program(name), *args], cwd=self.folder, stderr=DEVNULL, **self._user)

        def is_ready():
            assert child.poll() is None, f"{name} has ended"
            return psycopg.pq.PGconn.ping(f"host=127.0.0.1 port={port} user=app dbname=postgres".encode()) == 0

        try:
            until(is_ready)
        except BaseException:
            _end(child, signal.SIGQUIT)
            raise
        return child

    def _postgres(self, data, port, *settings):
        settings = "listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *settings
        return self._launch(port, "postgres", "-D", data, "-p", str(port), *(f"--{setting}" for setting in settings))

    def start(self, *settings):
        self._process = self._postgres("data", self.port, *settings)

    def crash(self):
        """An immediate shutdown: nothing is flushed, and the next start has to recover."""
        if self._process is not None:
            _end(self._process, signal.SIGQUIT)

    @contextmanager
    def standby(self):
        """A streaming replica, with a `port` and a way to `promote` it."""
        data, port = f"standby{next(self._numbers)}", free_port()
        self.client_tool("pg_basebackup", f"--pgdata={data}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        process = self._postgres(data, port, "fsync=off")  # or it first syncs the whole copy
        try:
            yield SimpleNamespace(port=port, promote=lambda: self.tool("pg_ctl", "promote", f"--pgdata={data}"))
        finally:
            _end(process, signal.SIGQUIT)
            shutil.rmtree(self.folder / data)

    def start_pgbouncer(self):
        """In transaction mode, with fewer connections to the server than its clients have to it."""
        (self.folder / "users.txt").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {(port := free_port())}\nunix_socket_dir =\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nauth_type = plain\nauth_file = users.txt\n"
        )
        self._stack.callback(_end, self._launch(port, "pgbouncer", "pgbouncer.ini"), signal.SIGKILL)
        return port


def _end(child, how):
    child.send_signal(how)
    child.wait()


class Relay:
    """Passes connections on to one of our own ports. `filter(data, to_server)` may hold data back, or change it."""

    def __init__(self, target):
        self.target, self._sockets, self._silenced = target, set(), set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.filter = lambda data, to_server: data
        self.is_cut = False
        self.is_flowing = threading.Event()
        self.is_flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """End every connection, and each new one until `is_cut` is cleared."""
        self.is_cut = True
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """Pass nothing more on the connections that there are now, and leave them open."""
        self._silenced.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self.is_flowing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass_on, args=(self._listener.accept()[0],), daemon=True).start()

    def _pass_on(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target)) as server:
            self._sockets.update(ends := {client: server, server: client})
            poll = select.poll()
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                poll.register(end, select.POLLIN)
            try:
                while not self.is_cut:
                    source = client if poll.poll()[0][0] == client.fileno() else server
                    data = source.recv(1 << 16)
                    self.is_flowing.wait()
                    if not data:
                        break
                    if source not in self._silenced:
                        ends[source].sendall(self.filter(data, source is client))
            finally:
                self._sockets.difference_update(ends)
