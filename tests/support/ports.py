"""Loopback ports for servers that tests start."""

import random
import socket

HOST = "127.0.0.1"
# Below the ephemeral range, so that an outgoing connection cannot take the port of a restarting server.
_CANDIDATE_PORTS = random.SystemRandom().sample(range(20_000, 32_000), k=12_000)


def find_free_port():
    """Return a loopback port that is unbound, and that this process has not returned before."""
    while True:
        port = _CANDIDATE_PORTS.pop()
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
