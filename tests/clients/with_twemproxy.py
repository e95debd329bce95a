"""Usage: with_twemproxy.py NUTCRACKER PORT PORT"""

import json
import socket
import subprocess
import sys
import tempfile
import time

from with_pylibmc import connect, exercise

CONFIG = """\
pool:
  listen: 127.0.0.1:{}
  distribution: ketama
  hash: md5
  servers:
    - 127.0.0.1:{}:1 first
    - 127.0.0.1:{}:1 second
"""


def two_free_ports():
    any_port = ("127.0.0.1", 0)
    with socket.create_server(any_port) as a, socket.create_server(any_port) as b:
        return a.getsockname()[1], b.getsockname()[1]


def wait_for(port, proxy):
    while True:
        assert proxy.poll() is None, "nutcracker has ended"
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.05)


nutcracker, *backends = sys.argv[1:]
port, stats_port = two_free_ports()

with tempfile.TemporaryDirectory() as scratch:
    with open(f"{scratch}/config", "w") as config:
        config.write(CONFIG.format(port, *backends))
    files = ["-c", config.name, "-p", f"{scratch}/pid", "-o", "/dev/stderr"]
    monitor = ["-a", "127.0.0.1", "-s", str(stats_port), "-i", "50"]
    proxy = subprocess.Popen([nutcracker, *files, *monitor])
    try:
        wait_for(port, proxy).close()
        cache = connect(port)
        exercise(cache)

        keys = {f"key{n}" for n in range(200)}
        first, second = (set(connect(one).get_multi(keys)) for one in backends)
        assert first and second, "a server has no keys"
        assert first | second == keys and not first & second

        # The proxy publishes its counters between requests, a little late.
        for _ in range(100):
            cache.get("absent")
            with wait_for(stats_port, proxy) as connection:
                pool = json.load(connection.makefile())["pool"]
            if pool["first"]["responses"] + pool["second"]["responses"] > len(keys):
                break
            time.sleep(0.05)
        assert pool["forward_error"] == 0, pool
        for server, held in (pool["first"], first), (pool["second"], second):
            assert server["responses"] >= len(held), pool
            assert server["server_err"] == server["server_eof"] == 0, pool
    finally:
        proxy.kill()
        proxy.wait()
