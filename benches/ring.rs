//! Time to take a batch to a peer and back, with both sides polling.

use std::sync::atomic::{AtomicBool, Ordering};

use criterion::{Criterion, criterion_group, criterion_main};
use tessera_steering::{Endpoint, LaneId, Layout, Priority, ReactorId, mesh};

const ORIGIN: ReactorId = ReactorId(0);
const OWNER: ReactorId = ReactorId(1);

type BatchEndpoint = Endpoint<Box<u64>>;

fn lane(to: ReactorId) -> LaneId {
    Layout::new(2, false).lane(to, Priority::Normal)
}

fn serve(owner: &mut BatchEndpoint) {
    owner.poll();
    if let Some((_, mut batch)) = owner.receive(Priority::Normal) {
        *batch += 1;
        owner.answer(lane(ORIGIN), batch);
        owner.ring_peers(|_| unreachable!("nobody sleeps"));
    }
}

fn round_trip(
    origin: &mut BatchEndpoint,
    batch: Box<u64>,
    mut meanwhile: impl FnMut(),
) -> Box<u64> {
    origin.send(lane(OWNER), batch).unwrap();
    origin.ring_peers(|_| unreachable!("nobody sleeps"));
    loop {
        meanwhile();
        let mut answer = None;
        origin.collect(|_, batch| answer = Some(batch));
        if let Some(batch) = answer {
            return batch;
        }
    }
}

fn ring(criterion: &mut Criterion) {
    let [mut origin, mut owner]: [BatchEndpoint; 2] =
        mesh(Layout::new(2, false), 16).1.try_into().ok().unwrap();
    let mut batch = Some(Box::new(0));
    let mut measure = |name, meanwhile: &mut dyn FnMut()| {
        criterion.bench_function(name, |bencher| {
            bencher
                .iter(|| batch = batch.take().map(|b| round_trip(&mut origin, b, &mut *meanwhile)));
        });
    };
    measure("ring/one thread", &mut || serve(&mut owner));

    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                serve(&mut owner);
            }
        });
        measure("ring/two threads", &mut std::hint::spin_loop);
        is_done.store(true, Ordering::Relaxed);
    });
}

criterion_group!(benches, ring);
criterion_main!(benches);
