"""Other locks for several hosts, each used as its docs advise. Each function connects, and yields a `Locker`."""

import queue
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import psycopg
import redis
from aetcd.rpc import rpc_pb2 as etcd
from aetcd.rpc import rpc_pb2_grpc as etcd_services
from crowds import Locker

LEASE = 60


@contextmanager
def statements(url: str, lock: str, unlock: str) -> Iterator[Locker]:
    with psycopg.connect(url, autocommit=True) as connection:

        @contextmanager
        def hold(key: int) -> Iterator[None]:
            connection.execute(lock, (key,), prepare=True)
            yield
            connection.execute(unlock, (key,), prepare=True)

        yield hold


@contextmanager
def redis_lock(port: int) -> Iterator[Locker]:
    with redis.Redis("127.0.0.1", port) as client:
        yield lambda key: client.lock(f"lock{key}", timeout=LEASE)


@contextmanager
def etcd_lock(port: int) -> Iterator[Locker]:
    """Over gRPC, with one lease for the client. A transaction makes the key if absent, and a waiter watches it."""
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        keys, watches = etcd_services.KVStub(channel), etcd_services.WatchStub(channel)
        lease = etcd_services.LeaseStub(channel).LeaseGrant(etcd.LeaseGrantRequest(TTL=LEASE), wait_for_ready=True).ID

        def if_made_at(key: bytes, revision: int, **request: object) -> etcd.TxnResponse:
            test = etcd.Compare(key=key, target=etcd.Compare.CREATE, create_revision=revision)
            return keys.Txn(etcd.TxnRequest(compare=[test], success=[etcd.RequestOp(**request)]))

        def wait_for_a_change(key: bytes, revision: int) -> None:
            requests: queue.SimpleQueue[etcd.WatchRequest | None] = queue.SimpleQueue()
            requests.put(etcd.WatchRequest(create_request=etcd.WatchCreateRequest(key=key, start_revision=revision)))
            replies = watches.Watch(iter(requests.get, None))
            next(reply for reply in replies if reply.events)
            requests.put(None)
            replies.cancel()

        @contextmanager
        def hold(number: int) -> Iterator[None]:
            key = b"lock%d" % number
            while not (reply := if_made_at(key, 0, request_put=etcd.PutRequest(key=key, lease=lease))).succeeded:
                wait_for_a_change(key, reply.header.revision + 1)
            yield
            assert if_made_at(
                key, reply.header.revision, request_delete_range=etcd.DeleteRangeRequest(key=key)
            ).succeeded

        yield hold
