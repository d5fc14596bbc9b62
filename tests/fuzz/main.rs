//! Fuzz targets for the parsers that we wrote, each behind the real shards of the simulator's machine.
//!
//! An input is a [`Tape`](tape::Tape) of choices, so any bytes make a session that gets deep into the
//! broker, and no corpus is needed. `run.sh` gives the targets to libFuzzer; `cargo test` gives them seeded noise.

#[allow(dead_code, unused_imports, reason = "each suite uses a part of it")]
#[path = "../simulation/clients/mod.rs"]
mod clients;
#[allow(dead_code, unused_imports, reason = "each suite uses a part of it")]
#[path = "../simulation/machine/mod.rs"]
mod machine;

pub mod connection;
mod frames;
mod image;
mod peer;
pub mod store;
mod tables;
mod tape;

#[cfg(test)]
mod tests {
    use std::panic;

    /// `SHARDMQ_FUZZ_RUNS=5000` tries more inputs.
    fn assert_survives_noise(target: fn(&[u8]), runs: u64, input_bytes: usize) {
        let runs = std::env::var("SHARDMQ_FUZZ_RUNS").map_or(runs, |runs| runs.parse().expect("a number"));
        let fails = |&seed: &u64| {
            let mut input = vec![0; input_bytes];
            fastrand::Rng::with_seed(seed).fill(&mut input);
            panic::catch_unwind(|| target(&input)).is_err()
        };
        assert_eq!((0..runs).filter(fails).collect::<Vec<_>>(), [0; 0], "these seeds fail");
    }

    #[test]
    fn connection() {
        assert_survives_noise(crate::connection::fuzz, 100, 2048);
    }

    #[test]
    fn store() {
        assert_survives_noise(crate::store::fuzz, 100, 256);
    }
}
