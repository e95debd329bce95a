<?php
// Usage: with_php.php text|binary PORT

function expect($wanted, $got): void
{
    if ($wanted !== $got) {
        $show = fn ($value) => substr(var_export($value, true), 0, 200);
        throw new Exception("wanted {$show($wanted)}, got {$show($got)}");
    }
}

// The session handler reports its failures as warnings.
set_error_handler(fn ($level, $message) => throw new ErrorException($message));

[, $protocol, $port] = $argv;
$cache = new Memcached();
$cache->setOption(Memcached::OPT_BINARY_PROTOCOL, $protocol === 'binary');
$cache->setOption(Memcached::OPT_TCP_NODELAY, true);
$cache->addServer('127.0.0.1', (int) $port);

expect(false, $cache->get('word'));
expect(Memcached::RES_NOTFOUND, $cache->getResultCode());
expect(true, $cache->set('word', 'one'));
expect(false, $cache->add('word', 'two'));
expect('one', $cache->get('word'));

$many = [];
foreach (range(1, 200) as $n) {
    $many["key$n"] = ['n' => $n];
}
expect(true, $cache->setMulti($many));
expect($many, $cache->getMulti(['absent', ...array_keys($many)]));

$token = $cache->get('word', null, Memcached::GET_EXTENDED)['cas'];
expect(true, $cache->cas($token, 'word', 'first'));
expect(false, $cache->cas($token, 'word', 'second'));
expect(Memcached::RES_DATA_EXISTS, $cache->getResultCode());
expect('first', $cache->get('word'));

expect(true, $cache->set('count', 9));
expect(14, $cache->increment('count', 5));
expect(0, $cache->decrement('count', 20));

expect(true, $cache->touch('word', 100));
expect(false, $cache->touch('absent', 100));
expect(true, $cache->delete('word'));
expect(false, $cache->get('word'));

$large = random_bytes(900_000);
expect(true, $cache->set('large', $large));
expect($large, $cache->get('large'));
expect(202, $cache->getStats()["127.0.0.1:$port"]['curr_items']);

ini_set('session.save_handler', 'memcached');
ini_set('session.save_path', "127.0.0.1:$port");
ini_set('memcached.sess_binary_protocol', $protocol === 'binary' ? '1' : '0');
ini_set('memcached.sess_prefix', 'session.');
session_id('visitor');

session_start();
expect('1', $cache->get('session.lock.visitor'));
$_SESSION['basket'] = ['tea', 2];
session_write_close();
expect(false, $cache->get('session.lock.visitor'));
expect('basket|' . serialize(['tea', 2]), $cache->get('session.visitor'));

$_SESSION = [];
session_start();
expect(['basket' => ['tea', 2]], $_SESSION);
session_destroy();
expect(false, $cache->get('session.visitor'));
