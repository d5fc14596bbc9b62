//! What one seed's clients do, and how often. Each seed leaves out some of everything, so that what
//! remains meets often and nothing, such as a purge, always hides what the others would show.

use fastrand::Rng;
use shardmq::limits::KIB;
use shardmq::model::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Publish,
    Settle,
    Commit,
    Ping,
    Consume,
    Cancel,
    Get,
    Qos,
    Recover,
    Rollback,
    Inspect,
    Redeclare,
    Purge,
    DeleteQueue,
    Unbind,
    DeleteExchange,
    CloseChannel,
    CloseConnection,
    /// The socket closes, with the last bytes cut off anywhere.
    Vanish,
    StopReading,
}

/// Each action's usual weight, and the share of seeds that have it.
const ACTIONS: [(Action, u32, u8); 20] = [
    (Action::Publish, 300, 100),
    (Action::Settle, 300, 95),
    (Action::Commit, 100, 100),
    (Action::Ping, 100, 100),
    (Action::Consume, 50, 90),
    (Action::Cancel, 20, 60),
    (Action::Get, 60, 50),
    (Action::Qos, 10, 20),
    (Action::Recover, 10, 30),
    (Action::Rollback, 20, 50),
    (Action::Inspect, 20, 50),
    (Action::Redeclare, 20, 50),
    (Action::Purge, 8, 25),
    (Action::DeleteQueue, 10, 30),
    (Action::Unbind, 15, 30),
    (Action::DeleteExchange, 5, 20),
    (Action::CloseChannel, 15, 60),
    (Action::CloseConnection, 5, 40),
    (Action::Vanish, 8, 50),
    (Action::StopReading, 8, 40),
];

/// Longer than any life, with all the steps of its clock.
pub const LONG_MS: Millis = 3_600_000;

pub trait Dice {
    fn chance(&mut self, percent: u8) -> bool;

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;

    /// With so many percent one of the choices.
    fn maybe<T: Copy>(&mut self, percent: u8, choices: &[T]) -> Option<T> {
        self.chance(percent).then(|| self.pick(choices))
    }
}

impl Dice for Rng {
    fn chance(&mut self, percent: u8) -> bool {
        self.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }
}

#[derive(Debug)]
pub struct Mix {
    weights: [(Action, u32); ACTIONS.len()],
    pub connections: usize,
    pub channels: usize,
    /// Requests that a channel sends without waiting for their answers.
    pub pipeline: usize,
    pub actions_per_step: usize,
    pub burst: usize,
    /// How many consumers a channel tries to keep.
    pub consumers: usize,
    /// One body in twenty is up to this long, and the others up to `usual_bytes`.
    pub rare_bytes: usize,
    pub usual_bytes: usize,
    // Shares, in percent: of channels, of messages, of consumers and of settlements.
    pub transactional: u8,
    pub unconfirmed: u8,
    pub shared_prefetch: u8,
    pub requesters: u8,
    pub persistent: u8,
    pub mandatory: u8,
    pub expiring: u8,
    pub grouped: u8,
    pub no_ack: u8,
    pub exclusive: u8,
    pub rejected: u8,
    pub requeued: u8,
}

impl Mix {
    pub fn new(is_large: bool, random: &mut Rng) -> Self {
        let weights = ACTIONS.map(|(action, weight, percent)| {
            (action, if random.chance(percent) { random.u32(weight / 4..=2 * weight) } else { 0 })
        });
        Self {
            weights,
            connections: random.usize(1..=if is_large { 8 } else { 4 }),
            channels: random.usize(1..=3),
            pipeline: random.pick(&[1, 2, 6]),
            actions_per_step: random.pick(&[1, 2, 4]),
            consumers: random.pick(&[0, 1, 1, 2]),
            burst: random.pick(if is_large { &[4, 30] } else { &[1, 4] }),
            rare_bytes: random.pick(if is_large {
                &[80 * KIB, 700 * KIB]
            } else {
                &[100, 100, 5 * KIB, 5 * KIB, 80 * KIB]
            }),
            usual_bytes: random.pick(&[10, 100, 100, KIB]),
            transactional: random.pick(&[0, 0, 30, 100]),
            unconfirmed: random.pick(&[0, 0, 30]),
            shared_prefetch: random.pick(&[0, 30, 80]),
            requesters: random.pick(&[0, 0, 0, 50]),
            persistent: random.pick(&[100, 100, 90, 50, 10]),
            mandatory: random.pick(&[0, 50]),
            expiring: random.pick(&[0, 0, 0, 30]),
            grouped: random.pick(&[50, 90, 100]),
            no_ack: random.pick(&[0, 0, 30]),
            exclusive: random.pick(&[0, 0, 0, 20]),
            rejected: random.pick(&[0, 10, 50]),
            requeued: random.pick(&[0, 10, 50]),
        }
    }

    pub fn choose(&self, random: &mut Rng) -> Action {
        let mut roll = random.u32(..self.weights.iter().map(|(_, weight)| weight).sum::<u32>());
        let is_hit = |(_, weight): &&(Action, u32)| roll.checked_sub(*weight).map(|rest| roll = rest).is_none();
        self.weights.iter().find(is_hit).expect("the roll is below the sum").0
    }
}
