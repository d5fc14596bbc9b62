//! Puts connections and queues on chosen shards of a shardmq, to measure what crossing them costs.
//!
//! The broker deals connections to its shards in turn, so one that lands wrongly is made again. A
//! queue's shard follows from its name, so names get a suffix that leads to the right one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shardmq::amqp::Table;
use shardmq::model::ShardId;

use crate::endpoint::Endpoint;
use crate::link::Link;
use crate::settings::Placement;

/// Where a connection has landed, as shardmq's `connection.start` says.
#[derive(Clone, Copy)]
pub struct Landing {
    shard: usize,
    shards: usize,
}

impl Landing {
    pub fn of(server_properties: Table<'_>) -> Option<Self> {
        let number = |key| usize::try_from(server_properties.get(key)?.as_integer()?).ok();
        Some(Self { shard: number("shard")?, shards: number("shards")? }).filter(|it| it.shard < it.shards)
    }
}

/// A placement on one broker.
pub struct Layout<'a> {
    endpoint: &'a Endpoint,
    placement: Placement,
    shards: usize,
}

impl<'a> Layout<'a> {
    /// Asks the broker how many shards it has, if that matters.
    pub fn discover(endpoint: &'a Endpoint, placement: Placement, timeout: Duration) -> Result<Self> {
        let mut shards = 1;
        if placement != Placement::Any {
            let link = Link::open(endpoint, timeout)?;
            let landing = link.landing;
            link.close()?;
            shards = landing.context("--placement needs shardmq: this broker doesn't say which shards it has")?.shards;
        }
        ensure!(placement != Placement::Remote || shards > 1, "--placement remote needs two shards or more");
        Ok(Self { endpoint, placement, shards })
    }

    pub fn connect(&self, timeout: Duration) -> Result<Link> {
        let start = Instant::now();
        loop {
            let link = Link::open(self.endpoint, timeout)?;
            if self.suits_connection(link.landing.map(|landing| landing.shard)) {
                return Ok(link);
            }
            link.close()?;
            ensure!(start.elapsed() < timeout, "no connection landed on the right shard (see --timeout)");
        }
    }

    fn suits_connection(&self, shard: Option<usize>) -> bool {
        match self.placement {
            Placement::Any => true,
            Placement::Local => shard == Some(0),
            Placement::Remote => shard.is_some_and(|shard| shard.is_multiple_of(2)),
        }
    }

    /// A name that starts with `stem`, for the load's queue at `index`.
    pub fn queue_name(&self, stem: String, index: usize) -> String {
        let shard = match self.placement {
            Placement::Any => return stem,
            Placement::Local => 0,
            Placement::Remote => 1 + 2 * (index % (self.shards / 2)),
        };
        let is_there = |name: &String| ShardId::owner_of(&self.endpoint.vhost, name, self.shards).index() == shard;
        (0u32..).map(|suffix| format!("{stem}-{suffix}")).find(is_there).expect("names hash to every shard")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shards that take connections, and those of the first four queues.
    fn shards_used(placement: Placement, shards: usize) -> (Vec<usize>, [usize; 4]) {
        let layout = Layout { endpoint: &"amqp://127.0.0.1/vhost".parse().unwrap(), placement, shards };
        let owner = |index| ShardId::owner_of("vhost", &layout.queue_name(format!("q{index}"), index), shards).index();
        ((0..shards).filter(|&shard| layout.suits_connection(Some(shard))).collect(), std::array::from_fn(owner))
    }

    #[test]
    fn local_keeps_everything_on_one_shard() {
        assert_eq!(shards_used(Placement::Local, 1), (vec![0], [0; 4]));
        assert_eq!(shards_used(Placement::Local, 8), (vec![0], [0; 4]));
    }

    #[test]
    fn remote_keeps_queues_and_connections_apart() {
        assert_eq!(shards_used(Placement::Remote, 2), (vec![0], [1; 4]));
        assert_eq!(shards_used(Placement::Remote, 5), (vec![0, 2, 4], [1, 3, 1, 3]));
        assert_eq!(shards_used(Placement::Remote, 8), (vec![0, 2, 4, 6], [1, 3, 5, 7]));
    }
}
