//! How many connections and channels there are, in each virtual host and in all. The sequencer
//! counts them, and is waited for only where there is a limit.

use std::collections::HashMap;

use crate::amqp::{Exception, ReplyCode};
use crate::catalog::{Catalog, VhostId};
use crate::mail::Occupant;

#[derive(Default)]
pub(super) struct Occupancy {
    /// `None` is the whole broker.
    counts: HashMap<(Occupant, Option<VhostId>), u64>,
}

impl Occupancy {
    pub fn check(&self, occupant: Occupant, vhost: VhostId, catalog: &Catalog) -> Result<(), Exception> {
        let [own, all] = occupant.quotas(vhost, catalog);
        let reached = |quota: Option<u64>, scope| {
            quota.filter(|quota| self.counts.get(&(occupant, scope)).unwrap_or(&0) >= quota)
        };
        let (kind, name) =
            (if occupant == Occupant::Connection { "connection" } else { "channel" }, catalog.vhost_name(vhost));
        let detail = match (reached(own, Some(vhost)), reached(all, None)) {
            (Some(quota), _) => format!("access to vhost '{name}' refused: {kind} limit ({quota}) is reached"),
            (_, Some(quota)) => format!("{kind} refused: node {kind} limit ({quota}) is reached"),
            (None, None) => return Ok(()),
        };
        Err(ReplyCode::NotAllowed.because(detail))
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().filter(|((_, vhost), _)| vhost.is_none()).map(|(_, count)| count).sum()
    }

    pub fn add(&mut self, occupant: Occupant, vhost: VhostId, change: i64) {
        for scope in [Some(vhost), None] {
            let count = self.counts.entry((occupant, scope)).or_default();
            *count = count.strict_add_signed(change);
        }
    }
}
