//! Time per request in the parser.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tessera_protocol::{Limits, Parser, Scratch};

const REQUESTS: u64 = 100;
const LIMITS: Limits =
    Limits { max_item_bytes: 1 << 20, max_buffered_value_bytes: 14 << 10, offers_sasl: false };

fn parse(criterion: &mut Criterion) {
    let each_key = |text: fn(String) -> String| -> String {
        (0..REQUESTS).map(|number| text(format!("{number:030}"))).collect()
    };
    let mut group = criterion.benchmark_group("parser");
    group.throughput(Throughput::Elements(REQUESTS));
    for (name, input) in [
        ("get", each_key(|key| format!("get {key}\r\n"))),
        ("meta get", each_key(|key| format!("mg {key} f t v\r\n"))),
        ("multiget", format!("get{}\r\n", each_key(|key| format!(" {key}")))),
        ("set", each_key(|key| format!("set {key} 0 0 200\r\n{:200}\r\n", ""))),
    ] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let (mut parser, mut rest) = (Parser::default(), black_box(input.as_bytes()));
                let mut scratch = Scratch::default();
                while let Some(step) = parser.parse(rest, &LIMITS, &mut scratch) {
                    black_box(step.request);
                    (parser, rest) = (step.next, &rest[step.consumed..]);
                }
                assert!(rest.is_empty());
            });
        });
    }
}

criterion_group!(benches, parse);
criterion_main!(benches);
