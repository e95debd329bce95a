use tessera_cores::SeatState;

use super::*;

const GRACE: Duration = Duration::from_millis(10);
const SEATS: usize = 4;

/// A ledger of six CPUs, and the pages as its plans leave them.
struct Model {
    ledger: Ledger,
    pages: Vec<[Word; SEATS]>,
    now: Instant,
}

impl Model {
    fn new(caps: &[Cap]) -> Self {
        let mut ledger = Ledger::new(Layout::example("0-7", None).unwrap(), GRACE);
        for (client, cap) in (0..).zip(caps) {
            ledger.open(client, cap.cores as u32, *cap, SEATS);
            (0..SEATS).for_each(|seat| ledger.account_mut(client).occupy(seat));
        }
        Self { ledger, pages: vec![Default::default(); caps.len()], now: Instant::now() }
    }

    fn request(&mut self, client: ClientId, cores: u8, level: usize) {
        self.ledger.account_mut(client).wanted = [0; LEVELS];
        self.ledger.account_mut(client).wanted[level] = cores;
    }

    fn release(&mut self, client: ClientId, seat: usize) {
        let word = self.pages[client as usize][seat];
        if let SeatState::Recalled { .. } = word.state() {
            self.ledger.account_mut(client).hear(seat, word.ended());
        }
    }

    /// Returns a letter for each seat: granted, recalled or neither.
    fn settle(&mut self) -> String {
        let Plan { losses, grants } = self.ledger.settle(self.now);
        for step in losses.iter().chain(&grants) {
            self.pages[step.client as usize][step.seat] = step.word;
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
    assert_eq!(model.settle(), "GGGG ----");
    model.request(1, 4, 2);
    assert_eq!(model.settle(), "GGRR GG--");
    model.release(0, 3);
    assert_eq!(model.settle(), "GGR- GGG-");
    assert_eq!(model.ledger.deadline(), Some(model.now + GRACE));
    model.now += GRACE - Duration::from_nanos(1);
    assert_eq!(model.settle(), "GGR- GGG-");
    model.now += Duration::from_nanos(1);
    assert_eq!(model.settle(), "GG-- GGGG");
    assert_eq!((model.ledger.account(0).forced, model.ledger.deadline()), (1, None));
    model.request(1, 1, 2);
    assert_eq!(model.settle(), "GGGG G---");
    assert_eq!(model.ledger.close(0).len(), 4);
    assert_eq!(model.ledger.unmanaged().count(), 7);
}

#[test]
fn a_late_release_leaves_the_next_grant_alone() {
    let mut model = Model::new(&[Cap::NONE]);
    model.request(0, 1, 0);
    model.settle();
    let first = model.pages[0][0];
    model.request(0, 0, 0);
    assert_eq!(model.settle(), "----");
    model.request(0, 1, 0);
    model.settle();
    model.ledger.account_mut(0).hear(0, first.ended());
    assert_eq!(model.ledger.settle(model.now).losses, []);
}

#[test]
fn a_core_moves_down_to_a_seat_that_is_occupied_late() {
    let mut model = Model::new(&[Cap::NONE]);
    model.ledger.account_mut(0).vacate(0);
    model.request(0, 1, 0);
    assert_eq!(model.settle(), "-G--");
    model.ledger.account_mut(0).occupy(0);
    assert_eq!(model.settle(), "-R--");
    model.release(0, 1);
    assert_eq!(model.settle(), "G---");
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
                3 if has_vacancies => model.ledger.account_mut(client).vacate(seat),
                4 => model.ledger.account_mut(client).occupy(seat),
                _ => model.release(client, seat),
            }
            let shown = model.settle();
            let is_prefix = !shown.contains("-G") && !shown.contains("RG");
            assert!(has_vacancies || is_prefix, "seed {seed}: {shown}");
            assert!(shown[10..].matches(['G', 'R']).count() <= capped.cores, "seed {seed}");

            let held = model.pages.iter().flatten().filter_map(|word| match word.state() {
                SeatState::Granted { cpu } | SeatState::Recalled { cpu } => Some(cpu),
                SeatState::Unmanaged => None,
            });
            let mut cpus = Vec::from_iter(held.chain(model.ledger.unmanaged().iter()));
            cpus.sort_unstable();
            assert_eq!(cpus, Vec::from_iter(0..8), "seed {seed}: each CPU has one use");
        }
        model.now += GRACE;
        let shown = model.settle();
        assert_eq!(model.ledger.deadline(), None, "seed {seed}: {shown}");
        let claims = Vec::from_iter(model.ledger.accounts.values().map(Account::claim));
        for (account, share) in model.ledger.accounts.values().zip(divide(6, &claims)) {
            let holders = (0..SEATS).filter(|&seat| account.seats[seat].hold.is_some());
            assert!(holders.eq(account.due_seats(share)), "seed {seed}: {shown}");
        }
    }
}
