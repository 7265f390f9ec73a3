"""A Redis Cluster of three primaries, each with a replica."""

from contextlib import ExitStack, suppress

import redis

from stream.local.process import free_port, wait_for
from stream.local.servers import RedisServer


def raw(server):
    client = redis.Redis.from_url(server.url, decode_responses=True, protocol=2, socket_timeout=10)
    client.response_callbacks.clear()
    return client.execute_command


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        options = "--cluster-enabled", "yes", "--cluster-node-timeout", 2000
        options += "--repl-diskless-sync-delay", 0, "--cluster-replica-validity-factor", 0
        options += "--cluster-allow-replica-migration", "no"
        buses = [free_port() for _ in range(6)]
        self.servers = [
            self.enter_context(RedisServer(folder / f"node-{i}", *options, "--cluster-port", bus))
            for i, bus in enumerate(buses)
        ]
        self.url = self.servers[0].url
        for i, server in enumerate(self.servers):
            if i < 3:
                raw(server)("CLUSTER", "ADDSLOTSRANGE", i * 16384 // 3, (i + 1) * 16384 // 3 - 1)
            raw(server)("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        for server, bus in zip(self.servers[1:], buses[1:], strict=True):
            raw(self.servers[0])("CLUSTER", "MEET", "127.0.0.1", server.port, bus)
        for primary, replica in zip(self.servers[:3], self.servers[3:], strict=True):
            name = raw(primary)("CLUSTER", "MYID")
            wait_for(lambda: name in raw(replica)("CLUSTER", "NODES"), "the nodes to meet")  # noqa: B023
            raw(replica)("CLUSTER", "REPLICATE", name)
        self.settle()

    def primaries(self):
        return [s for s in self.servers if s.running and raw(s)("ROLE")[0] == "master"]

    def settle(self):
        """Wait until every running node agrees that all is well."""

        def well():
            running = [server for server in self.servers if server.running]
            with suppress(redis.RedisError):
                states = [raw(server)("CLUSTER", "INFO") for server in running]
                roles = [raw(server)("ROLE") for server in running]
                linked = all(role[0] == "master" or role[3] == "connected" for role in roles)
                known = all(
                    raw(s)("CLUSTER", "NODES").count("slave") == len(running) - 3 for s in running
                )
                ok = all("cluster_state:ok" in state for state in states)
                return ok and linked and known and len(self.primaries()) == 3
            return False

        wait_for(well, "the cluster to settle")

    def move_slot(self, key, half_way=lambda: None):
        """Move a key's slot to another primary, the slow way, key by key."""
        slot, primaries = raw(self.servers[0])("CLUSTER", "KEYSLOT", key), self.primaries()
        ranges = raw(primaries[0])("CLUSTER", "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        source = next(server for server in primaries if server.port == port)
        target = primaries[(primaries.index(source) + 1) % 3]
        source_id, target_id = raw(source)("CLUSTER", "MYID"), raw(target)("CLUSTER", "MYID")
        raw(target)("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        raw(source)("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        count = 3
        while keys := raw(source)("CLUSTER", "GETKEYSINSLOT", slot, count):
            raw(source)("MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys)
            if count == 3:
                half_way()
            count = 500
        for server in dict.fromkeys([target, source, *primaries]):
            raw(server)("CLUSTER", "SETSLOT", slot, "NODE", target_id)
