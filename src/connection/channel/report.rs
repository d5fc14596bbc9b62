//! What a channel tells an operator of itself.

use super::{Channel, Phase};
use crate::connection::ChannelReport;

impl Channel {
    pub fn report(&self) -> Option<ChannelReport> {
        let (uncommitted_messages, uncommitted_acks) =
            self.transaction.as_ref().map_or((0, 0), |transaction| transaction.size());
        matches!(self.phase, Phase::Open).then(|| ChannelReport {
            id: self.id,
            confirms: self.confirms.is_some() && self.transaction.is_none(),
            transactional: self.transaction.is_some(),
            prefetch: self.quota.per_consumer(),
            global_prefetch: self.quota.shared(),
            published: self.published,
            delivered: self.ledger.issued(),
            unacknowledged: self.ledger.outstanding(),
            unconfirmed: self.confirms.as_ref().map_or(0, |confirms| confirms.unconfirmed()),
            uncommitted_messages,
            uncommitted_acks,
            consumers: self.consumers.reports(),
        })
    }
}
