"""Usage: with_meta_memcache.py PORT"""

import os
import sys

from meta_memcache import (
    CacheClient,
    Key,
    LeasePolicy,
    RecachePolicy,
    RequestFlags,
    ServerAddress,
    SetMode,
    StalePolicy,
    connection_pool_factory_builder,
)


def connect():
    return CacheClient.cache_client_from_servers(
        [ServerAddress(host="127.0.0.1", port=int(sys.argv[1]))],
        connection_pool_factory_builder(connection_timeout=10, recv_timeout=10),
    )


cache, rival = connect(), connect()

assert cache.get("word") is None
assert cache.set("word", "one", ttl=100)
assert not cache.set("word", "two", ttl=100, set_mode=SetMode.ADD)
assert cache.get("word") == "one"

# A key with spaces or accents travels in base64.
many = {Key(f"key{n}"): {"n": n} for n in range(200)} | {Key("clé à part"): 1}
for key, value in many.items():
    assert cache.set(key, value, ttl=100)
assert cache.multi_get([Key("absent"), *many]) == many | {Key("absent"): None}

_, token = cache.get_cas("word")
assert cache.set("word", "first", ttl=100, cas_token=token)
assert not cache.set("word", "second", ttl=100, cas_token=token)
assert cache.get("word") == "first"

assert cache.delta_initialize_and_get("count", 1, initial_value=9, initial_ttl=100) == 9
assert cache.delta_and_get("count", 5) == 14
assert cache.delta_and_get("count", -20) == 0

assert cache.touch("word", 1000)
assert not cache.touch("absent", 1000)
assert 900 < cache.meta_get(Key("word"), RequestFlags(return_ttl=True)).flags.ttl < 1002

assert cache.delete("word")
assert not cache.delete("word")
assert cache.get("word") is None

large = os.urandom(900_000)
assert cache.set("large", large, ttl=100)
assert cache.get("large") == large

# The first client to miss takes the lease. The second waits for its value.
lease = LeasePolicy(ttl=100)
value, token = cache.get_or_lease_cas("leased", lease)
assert value is None


def fill(_seconds):
    assert cache.set("leased", "filled", ttl=100, cas_token=token)


assert rival.get_or_lease("leased", lease, lease_wait_fn=fill) == "filled"

# One client misses on a stale value and renews it. The other is served meanwhile.
assert cache.set("page", "old", ttl=100)
assert cache.delete("page", stale_policy=StalePolicy(mark_stale_on_deletion_ttl=100))
value, token = cache.get_cas("page")
assert value is None
assert rival.get("page") == "old"
assert cache.set("page", "new", ttl=100, cas_token=token)
assert rival.get("page") == "new"

# The same goes for a value that is about to expire.
assert cache.get("page", recache_policy=RecachePolicy(ttl=10)) == "new"
assert cache.get("page", recache_policy=RecachePolicy(ttl=200)) is None
assert rival.get("page", recache_policy=RecachePolicy(ttl=200)) == "new"
