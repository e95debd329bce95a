"""Usage: with_memcached_tool.py MEMCACHED_TOOL PORT SPARE_PORT"""

import socket
import subprocess
import sys
from urllib.parse import unquote

from with_pylibmc import connect

script, port, spare_port = sys.argv[1:]


def tool(mode):
    command = ["perl", script, f"127.0.0.1:{port}", mode]
    return subprocess.check_output(command)


def rows(mode):
    return [line.split() for line in tool(mode).decode().splitlines()]


items = {f"key/{n}%": "v" * n * 10 for n in range(1, 100)}
items |= {"number": 7, "large": b"x" * 900_000}
assert connect(port).set_multi(items, time=1000) == []

heading, *classes = rows("display")
assert sum(int(row[heading.index("Count")]) for row in classes) == len(items), classes

stats = rows("stats")
assert ["curr_items", str(len(items))] in stats, stats
assert ["threads", "3"] in stats, stats

settings = rows("settings")
assert ["maxbytes", str(64 << 20)] in settings, settings
assert ["item_size_max", str(1 << 20)] in settings, settings

keys = [unquote(row[0].removeprefix("key=")) for row in rows("keys")]
assert sorted(keys) == sorted(items), keys

# A dump is a series of commands, which fills another server.
with socket.create_connection(("127.0.0.1", int(spare_port))) as spare:
    spare.sendall(tool("dump") + b"quit\r\n")
    assert spare.makefile("rb").read() == b"STORED\r\n" * len(items)
assert connect(spare_port).get_multi(list(items)) == items
