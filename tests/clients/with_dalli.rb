# Usage: with_dalli.rb PORT
require "dalli"

def expect(wanted, got)
  raise "wanted #{wanted.inspect[0, 200]}, got #{got.inspect[0, 200]}" unless wanted == got
end

cache = Dalli::Client.new("127.0.0.1:#{ARGV.fetch(0)}", socket_timeout: 10)

expect nil, cache.get("word")
cache.set("word", "b", 0, raw: true)
expect false, cache.add("word", "x")
cache.append("word", "c")
cache.prepend("word", "a")
expect "abc", cache.get("word", raw: true)

# In this block the writes are quiet and pipelined.
many = (0...200).to_h { |n| ["key#{n}", { n: n }] }
cache.multi { many.each { |key, value| cache.set(key, value) } }
expect many, cache.get_multi("absent", *many.keys)

_, token = cache.get_cas("word")
cache.set_cas("word", "first", token)
expect false, cache.set_cas("word", "second", token)
expect "first", cache.get("word")

expect 9, cache.incr("count", 1, 0, 9)
expect 14, cache.incr("count", 5)
expect 0, cache.decr("count", 20)

expect true, cache.touch("word", 100)
expect nil, cache.touch("absent", 100)
expect "first", cache.gat("word", 100)

expect true, cache.delete("word")
expect nil, cache.get("word")

large = Random.bytes(900_000)
cache.set("large", large)
expect large, cache.get("large")

expect "202", cache.stats.values.first["curr_items"]
cache.flush
expect nil, cache.get("large")
