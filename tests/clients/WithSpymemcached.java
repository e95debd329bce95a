// Usage: WithSpymemcached.java text|binary PORT

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Objects;
import java.util.Random;
import net.spy.memcached.CASResponse;
import net.spy.memcached.ConnectionFactoryBuilder;
import net.spy.memcached.ConnectionFactoryBuilder.Protocol;
import net.spy.memcached.MemcachedClient;

public class WithSpymemcached {
    static void expect(Object wanted, Object got) {
        if (!Objects.deepEquals(wanted, got)) {
            throw new AssertionError("wanted " + wanted + ", got " + got);
        }
    }

    public static void main(String[] args) throws Exception {
        var factory = new ConnectionFactoryBuilder()
            .setProtocol(Protocol.valueOf(args[0].toUpperCase(java.util.Locale.ROOT)))
            .setOpTimeout(10_000)
            .setDaemon(true)
            .build();
        var server = new InetSocketAddress("127.0.0.1", Integer.parseInt(args[1]));
        var cache = new MemcachedClient(factory, List.of(server));

        expect(null, cache.get("word"));
        expect(true, cache.set("word", 0, "b").get());
        expect(false, cache.add("word", 0, "x").get());
        expect(true, cache.append("word", "c").get());
        expect(true, cache.prepend("word", "a").get());
        expect("abc", cache.get("word"));

        // Nothing waits for these writes, so the read is pipelined behind them.
        var many = new HashMap<String, Object>();
        var keys = new ArrayList<>(List.of("absent"));
        for (int n = 0; n < 200; n++) {
            many.put("key" + n, n);
            keys.add("key" + n);
            cache.set("key" + n, 0, n);
        }
        expect(many, cache.getBulk(keys));

        long token = cache.gets("word").getCas();
        expect(CASResponse.OK, cache.cas("word", token, "first"));
        expect(CASResponse.EXISTS, cache.cas("word", token, "second"));
        expect("first", cache.get("word"));

        expect(9L, cache.incr("count", 1, 9));
        expect(14L, cache.incr("count", 5));
        expect(0L, cache.decr("count", 20));

        expect(true, cache.touch("word", 100).get());
        expect(false, cache.touch("absent", 100).get());
        expect(true, cache.delete("word").get());
        expect(null, cache.get("word"));

        var large = new byte[900_000];
        new Random(1).nextBytes(large);
        expect(true, cache.set("large", 0, large).get());
        expect(large, cache.get("large"));

        expect("202", cache.getStats().get(server).get("curr_items"));
        cache.shutdown();
    }
}
