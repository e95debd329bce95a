use tessera_cores::SeatState;

use super::*;

const GRACE: Duration = Duration::from_millis(10);
const SEATS: usize = 4;

/// An allocator of six CPUs, and the pages as its changes leave them.
struct Model {
    allocator: CoreAllocator,
    pages: Vec<[Word; SEATS]>,
    now: Instant,
}

impl Model {
    fn new(caps: &[Cap]) -> Self {
        let mut allocator = CoreAllocator::new(CpuLayout::example("0-7", None).unwrap(), GRACE);
        for (client, cap) in (0..).zip(caps) {
            allocator.open(client, cap.cores as u32, *cap, SEATS);
            (0..SEATS).for_each(|seat| allocator.allocation_mut(client).occupy(seat));
        }
        Self { allocator, pages: vec![Default::default(); caps.len()], now: Instant::now() }
    }

    fn request(&mut self, client: ClientId, cores: u8, level: usize) {
        self.allocator.allocation_mut(client).wanted = [0; LEVELS];
        self.allocator.allocation_mut(client).wanted[level] = cores;
    }

    fn release(&mut self, client: ClientId, seat: usize) {
        let word = self.pages[client as usize][seat];
        if let SeatState::Recalled { .. } = word.state() {
            self.allocator.allocation_mut(client).on_seat_report(seat, word.ended());
        }
    }

    /// Returns a letter for each seat: granted, recalled or neither.
    fn reallocate(&mut self) -> String {
        let Changes { losses, grants } = self.allocator.reallocate(self.now);
        for change in losses.iter().chain(&grants) {
            self.pages[change.client as usize][change.seat] = change.word;
        }
        let letter = |word: &Word| match word.state() {
            SeatState::Granted { .. } => 'G',
            SeatState::Recalled { .. } => 'R',
            SeatState::Unmanaged => '-',
        };
        Vec::from_iter(self.pages.iter().map(|page| String::from_iter(page.iter().map(letter))))
            .join(" ")
    }
}

#[test]
fn cores_are_recalled_from_the_highest_seats_and_then_taken() {
    let mut model = Model::new(&[Cap::NONE; 2]);
    model.request(0, 4, 1);
    assert_eq!(model.reallocate(), "GGGG ----");
    model.request(1, 4, 2);
    assert_eq!(model.reallocate(), "GGRR GG--");
    model.release(0, 3);
    assert_eq!(model.reallocate(), "GGR- GGG-");
    assert_eq!(model.allocator.deadline(), Some(model.now + GRACE));
    model.now += GRACE - Duration::from_nanos(1);
    assert_eq!(model.reallocate(), "GGR- GGG-");
    model.now += Duration::from_nanos(1);
    assert_eq!(model.reallocate(), "GG-- GGGG");
    assert_eq!((model.allocator.allocation(0).forced, model.allocator.deadline()), (1, None));
    model.request(1, 1, 2);
    assert_eq!(model.reallocate(), "GGGG G---");
    assert_eq!(model.allocator.close(0).len(), 4);
    assert_eq!(model.allocator.unmanaged().count(), 7);
}

#[test]
fn a_late_release_leaves_the_next_grant_alone() {
    let mut model = Model::new(&[Cap::NONE]);
    model.request(0, 1, 0);
    model.reallocate();
    let first = model.pages[0][0];
    model.request(0, 0, 0);
    assert_eq!(model.reallocate(), "----");
    model.request(0, 1, 0);
    model.reallocate();
    model.allocator.allocation_mut(0).on_seat_report(0, first.ended());
    assert_eq!(model.allocator.reallocate(model.now).losses, []);
}

#[test]
fn a_core_moves_down_to_a_seat_that_is_occupied_late() {
    let mut model = Model::new(&[Cap::NONE]);
    model.allocator.allocation_mut(0).vacate(0);
    model.request(0, 1, 0);
    assert_eq!(model.reallocate(), "-G--");
    model.allocator.allocation_mut(0).occupy(0);
    assert_eq!(model.reallocate(), "-R--");
    model.release(0, 1);
    assert_eq!(model.reallocate(), "G---");
}

#[test]
fn random_histories_keep_the_rules_and_come_to_rest() {
    let capped = Cap { cores: 3, priority: 4 };
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model = Model::new(&[Cap::NONE, Cap::NONE, capped, capped]);
        let has_vacancies = seed % 2 == 0;
        for _ in 0..100 {
            let (client, seat) = (random.u64(..4), random.usize(..SEATS));
            match random.u8(..6) {
                0 | 1 => model.request(client, random.u8(..6), random.usize(3..6)),
                2 => model.now += GRACE / 3,
                3 if has_vacancies => model.allocator.allocation_mut(client).vacate(seat),
                4 => model.allocator.allocation_mut(client).occupy(seat),
                _ => model.release(client, seat),
            }
            let shown = model.reallocate();
            let is_prefix = !shown.contains("-G") && !shown.contains("RG");
            assert!(has_vacancies || is_prefix, "seed {seed}: {shown}");
            assert!(shown[10..].matches(['G', 'R']).count() <= capped.cores, "seed {seed}");

            let held = model.pages.iter().flatten().filter_map(|word| match word.state() {
                SeatState::Granted { cpu } | SeatState::Recalled { cpu } => Some(cpu),
                SeatState::Unmanaged => None,
            });
            let mut cpus = Vec::from_iter(held.chain(model.allocator.unmanaged().iter()));
            cpus.sort_unstable();
            assert_eq!(cpus, Vec::from_iter(0..8), "seed {seed}: each CPU has one use");
        }
        model.now += GRACE;
        let shown = model.reallocate();
        assert_eq!(model.allocator.deadline(), None, "seed {seed}: {shown}");
        let claims = Vec::from_iter(model.allocator.allocations.values().map(Allocation::claim));
        for (allocation, share) in model.allocator.allocations.values().zip(divide(6, &claims)) {
            let holders = (0..SEATS).filter(|&seat| allocation.seats[seat].grant.is_some());
            assert!(holders.eq(allocation.due_seats(share)), "seed {seed}: {shown}");
        }
    }
}
