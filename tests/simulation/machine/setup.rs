//! What a simulated machine is like.

use fastrand::Rng;
use shardmq::limits::{Budget, KIB, MIB};
use shardmq::model::Millis;

/// The longest that a healthy machine keeps anything waiting. Several of these in a row, with the
/// broker's own pause before it syncs acknowledgements, stay within the second that it promises.
const STALL_MS: Millis = 50;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub shards: usize,
    pub budget: Budget,
    /// How far one step moves the clock.
    pub step_ms: Millis,
    /// How late mail between shards mostly is at worst, and each half of a disk job.
    pub mail_ms: Millis,
    pub disk_ms: Millis,
    /// How often one of those, or a whole shard, stalls.
    pub stall_percent: u8,
    /// How often a read or a write of a socket ends at a random byte.
    pub cut_percent: u8,
    /// What a socket takes before its client reads.
    pub socket_bytes: usize,
}

impl Setup {
    /// Nothing is ever late or short, so a test can tell to the millisecond when the broker acts.
    pub fn prompt(shards: usize) -> Self {
        let budget = Budget::new(shards, 0, 0, MIB, 1000);
        Self { shards, budget, step_ms: 1, mail_ms: 0, disk_ms: 0, stall_percent: 0, cut_percent: 0, socket_bytes: MIB }
    }

    /// Things are a little late, and budgets so small that logs roll over and memory runs out all the time.
    pub fn cramped(shards: usize, random: &mut Rng) -> Self {
        let prompt = Self::prompt(shards);
        let mut size = |kib: &[usize]| random.choice(kib).unwrap() * KIB;
        let budget = Budget {
            spill_bytes: size(&[4, 32, 256]),
            cache_bytes: size(&[8, 256]),
            queues_per_step: if shards.is_multiple_of(3) { prompt.budget.queues_per_step } else { 1 },
            log_bytes: size(&[16, 64, 256]),
            ..prompt.budget
        };
        Self { budget, step_ms: 5, mail_ms: 5, disk_ms: 5, stall_percent: 10, ..prompt }
    }

    pub(super) fn delay_ms(&self, usual_ms: Millis, random: &mut Rng) -> Millis {
        random.u64(..=usual_ms).max(self.stall_ms(random))
    }

    pub(super) fn stall_ms(&self, random: &mut Rng) -> Millis {
        if random.u8(..100) < self.stall_percent { random.u64(..=STALL_MS) } else { 0 }
    }

    /// How many of so many bytes one call moves.
    pub(super) fn cut(&self, bytes: usize, random: &mut Rng) -> usize {
        if bytes == 0 || random.u8(..100) >= self.cut_percent {
            return bytes;
        }
        let most = if random.bool() { bytes } else { bytes.min(12) };
        random.usize(1..=most)
    }
}
