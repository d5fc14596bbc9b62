//! What the disk allows a broker that syncs before it confirms: write a batch, fdatasync, repeat.
//!
//! The file is written once beforehand, so that a sync has no metadata to commit.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;

use crate::report::human;
use crate::settings::parse_amount;

const BLOCK_BYTES: usize = 4096;
const FILE_BYTES: usize = 64 << 20;

#[derive(Args, Debug)]
pub struct Disk {
    /// A folder on the disk to measure
    dir: PathBuf,
    /// Bytes in a message
    #[arg(long, short, default_value = "1KiB", value_parser = parse_amount::<usize>)]
    size: usize,
    /// Messages for each sync
    #[arg(long, short, default_value = "1000", value_parser = parse_amount::<usize>)]
    batch: usize,
    /// How long to measure
    #[arg(long, short, default_value = "4s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Bypass the page cache (O_DIRECT)
    #[arg(long)]
    direct: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Limit {
    /// Messages a second.
    rate: f64,
    sync_us: f64,
    bytes_per_second: f64,
}

impl Disk {
    pub fn run(&self) -> Result<()> {
        let limit = self.measure().with_context(|| format!("can't measure {}", self.dir.display()))?;
        if self.json {
            println!("{}", serde_json::to_string(&limit)?);
        } else {
            let (rate, sync) = (human::count(limit.rate), human::micros(limit.sync_us));
            println!(
                "{rate} messages a second, {}/s, {sync} for a write and its sync",
                human::bytes(limit.bytes_per_second)
            );
        }
        Ok(())
    }

    fn measure(&self) -> Result<Limit> {
        let message_bytes = self.size.saturating_mul(self.batch);
        ensure!((1..=FILE_BYTES).contains(&message_bytes), "a batch must have between 1 byte and 64 MiB");
        let batch_bytes = message_bytes.next_multiple_of(BLOCK_BYTES);
        let mut noise = vec![0; batch_bytes + BLOCK_BYTES];
        fastrand::fill(&mut noise);
        let batch = &noise[noise.as_ptr().align_offset(BLOCK_BYTES)..][..batch_bytes];
        let offsets = (0..=(FILE_BYTES - batch_bytes) as u64).step_by(batch_bytes);

        let file = tempfile::tempfile_in(&self.dir)?;
        if self.direct {
            fcntl_setfl(&file, OFlags::DIRECT).context("this file system has no O_DIRECT")?;
        }
        offsets.clone().try_for_each(|offset| file.write_all_at(batch, offset))?;
        file.sync_all()?;

        let (start, mut syncs) = (Instant::now(), 0.0);
        for offset in offsets.cycle() {
            file.write_all_at(batch, offset)?;
            file.sync_data()?;
            syncs += 1.0;
            if start.elapsed() >= self.duration {
                break;
            }
        }
        let syncs_per_second = syncs / start.elapsed().as_secs_f64();
        Ok(Limit {
            rate: syncs_per_second * self.batch as f64,
            sync_us: 1e6 / syncs_per_second,
            bytes_per_second: syncs_per_second * batch_bytes as f64,
        })
    }
}
