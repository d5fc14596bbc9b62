//! Makes a script from a seed.
//!
//! Each seed switches on its own few features and gives each kind of step its own weight, so that
//! scripts go deep into different corners instead of all being alike. A script declares a small
//! topology, works on it, and at last drains every queue. It always uses the same few names, so that
//! steps meet. Time plays no part: whatever expires does so at once, or never.

mod topology;
mod traffic;

use fastrand::Rng;
use shardmq::amqp::{Method, TableBuf, Value};

use crate::script::{Action, PREFIX, Place, Step};

const WORKING_STEPS: usize = 80;
const QUEUES: usize = 3;
const EXCHANGES: usize = 3;
const KEYS: [&str; 6] = ["red", "red.fox", "red.fox.den", "grey.fox", "red.", ""];

#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Alternates,
    Copies,
    ConsumerPriorities,
    DeadLetters,
    DirectReplyTo,
    Expiry,
    GlobalPrefetch,
    Limits,
    Priorities,
    Quorum,
    Refusals,
    ShortLives,
    SingleActive,
    Transactions,
}

type Maker = fn(&mut Generator) -> Action;

/// Each kind of step, with its greatest weight.
const MAKERS: [(Maker, usize); 13] = [
    (Generator::publish, 40),
    (Generator::settle, 25),
    (Generator::consume, 8),
    (Generator::get, 12),
    (Generator::qos, 4),
    (Generator::cancel, 4),
    (Generator::bind, 5),
    (Generator::unbind, 2),
    (Generator::redeclare, 8),
    (Generator::remove, 3),
    (Generator::declare_carelessly, 4),
    (Generator::give_back, 3),
    (Generator::answer, 6),
];

pub fn script(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let makers: Vec<_> =
        MAKERS.iter().flat_map(|&(maker, weight)| std::iter::repeat_n(maker, rng.usize(weight / 4..=weight))).collect();
    let places: Vec<_> = Place::all().filter(|place| place.channel == 1 || rng.bool()).collect();
    let features = rng.u32(..) | u32::from(rng.bool()) << Feature::DeadLetters as u32;
    let mut it = Generator { rng, features, mischief: 0, declarations: vec![], bindings: vec![], count: 0 };

    let mut actions: Vec<_> = (0..EXCHANGES).map(|number| it.declare_exchange(&name('x', number))).collect();
    actions.extend((0..QUEUES).map(|number| it.declare_queue(&name('q', number), false)));
    it.declarations.clone_from(&actions);
    actions.extend((0..it.rng.usize(2..8)).map(|_| it.bind()));
    let mut steps: Vec<_> = actions.into_iter().map(|action| Step { place: places[0], action }).collect();

    let mut transactional = Vec::new();
    for &place in &places {
        for action in it.habits() {
            if matches!(&action, Action::Habit(habit) if matches!(habit.get(), Method::TxSelect(_))) {
                transactional.push(place);
            }
            steps.push(Step { place, action });
        }
    }

    it.mischief = it.one_of([0, 0, 0, 2, 5, 20]);
    for _ in 0..WORKING_STEPS {
        let place = it.one_of(places.iter().copied());
        let action = if transactional.contains(&place) && it.chance(25) {
            it.end_transaction()
        } else if it.errs() && it.chance(40) {
            it.misstep()
        } else {
            it.one_of(makers.iter().copied())(&mut it)
        };
        steps.push(Step { place, action });
    }
    steps.extend(places.iter().map(|&place| Step { place, action: Action::CloseChannel }));
    steps.extend(
        (0..QUEUES).map(|number| Step { place: places[0], action: Action::Drain { queue: name('q', number) } }),
    );
    steps
}

fn name(kind: char, number: usize) -> String {
    format!("{PREFIX}{kind}{number}")
}

struct Generator {
    rng: Rng,
    /// One bit for each [`Feature`].
    features: u32,
    /// The chance, in percent, that any one choice is a wrong one.
    mischief: u8,
    /// The declarations that the script began with.
    declarations: Vec<Action>,
    /// For each binding so far, the method that removes it.
    bindings: Vec<Action>,
    /// Numbers messages and consumers.
    count: usize,
}

impl Generator {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn uses(&mut self, feature: Feature, percent: u8) -> bool {
        self.features >> feature as u32 & 1 == 1 && self.chance(percent)
    }

    fn errs(&mut self) -> bool {
        self.chance(self.mischief)
    }

    fn one_of<T>(&mut self, items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.rng.choice(items).unwrap()
    }

    fn name(&mut self, kind: char, count: usize, reserved: &str) -> String {
        if self.errs() {
            self.one_of([String::new(), name(kind, count), reserved.to_owned(), name(kind, 0) + "\n"])
        } else {
            name(kind, self.rng.usize(..count))
        }
    }

    fn queue(&mut self) -> String {
        self.name('q', QUEUES, "amq.reserved")
    }

    fn exchange(&mut self) -> String {
        self.name('x', EXCHANGES, "amq.reserved")
    }

    fn key(&mut self) -> String {
        if self.chance(25) { name('q', self.rng.usize(..QUEUES)) } else { self.one_of(KEYS).to_owned() }
    }

    /// `number` in any width that holds it, as different clients would send it.
    fn integer(&mut self, number: i64) -> Value<'static> {
        let narrow = [
            number.try_into().map(Value::I8),
            number.try_into().map(Value::U8),
            number.try_into().map(Value::I16),
            number.try_into().map(Value::U16),
            number.try_into().map(Value::I32),
            number.try_into().map(Value::U32),
        ];
        self.one_of(narrow).unwrap_or(Value::I64(number))
    }

    /// A value that suits few arguments.
    fn junk(&mut self) -> Value<'static> {
        use Value::*;
        self.one_of([I32(-1), U8(0), I16(256), I64(315_360_000_001), F64(1.5), Bool(true), Void, "junk".into()])
    }

    /// What a headers exchange matches on, from either side.
    fn criteria(&mut self) -> TableBuf {
        let mut table = TableBuf::default();
        for key in ["size", "colour", "x-mark"] {
            if self.chance(35) {
                let values = [self.integer(1), self.integer(2), "1".into(), Value::Void];
                table.push(key, self.one_of(values));
            }
        }
        table
    }
}
