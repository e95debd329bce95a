"""Usage: with_pylibmc.py text|binary|sasl PORT"""

import os
import sys

import pylibmc


def connect(port, **options):
    behaviors = {"cas": True, "tcp_nodelay": True}
    return pylibmc.Client([f"127.0.0.1:{port}"], behaviors=behaviors, **options)


def exercise(cache):
    assert cache.get("word") is None
    assert cache.set("word", "y")
    assert not cache.add("word", "x")
    assert cache.replace("word", "b")
    assert cache.append("word", "c")
    assert cache.prepend("word", "a")
    assert cache.get("word") == "abc"

    # The flags carry each value's type.
    many = {f"key{n}": [n, str(n), {"n": n}][n % 3] for n in range(200)}
    assert cache.set_multi(many) == []
    assert cache.get_multi(["absent", *many]) == many

    _, token = cache.gets("word")
    assert cache.cas("word", "first", token)
    assert not cache.cas("word", "second", token)
    assert cache.get("word") == "first"

    assert cache.set("count", 9)
    assert cache.incr("count", 5) == 14
    assert cache.decr("count", 20) == 0

    assert cache.touch("word", 100)
    assert not cache.touch("absent", 100)
    # Past 30 days, an expiry is a Unix time: this one is in 2001.
    assert cache.touch("count", 1_000_000_000)
    assert cache.get("count") is None

    assert cache.delete("word")
    assert not cache.delete("word")
    assert cache.get("word") is None

    large = os.urandom(900_000)
    assert cache.set("large", large)
    assert cache.get("large") == large


def is_refused(cache):
    try:
        cache.set("intruder", "x")
    except pylibmc.Error:
        return True
    return False


if __name__ == "__main__":
    mode, port = sys.argv[1:]
    login = {"username": "tester", "password": "secret"} if mode == "sasl" else {}
    cache = connect(port, binary=mode != "text", **login)
    exercise(cache)
    if login:
        assert is_refused(connect(port, binary=True, username="tester", password="no"))
        assert is_refused(connect(port, binary=True))
        # libmemcached reports a refused read as a miss.
        assert connect(port, binary=True).get("large") is None

    [(_, stats)] = cache.get_stats()
    assert int(stats["curr_items"]) == 201, stats
    assert cache.flush_all()
    assert cache.get("large") is None
