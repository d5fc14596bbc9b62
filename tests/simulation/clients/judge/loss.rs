//! Nothing that was confirmed is lost: it is delivered, here or as a dead letter, unless something
//! that clients or operators did may have removed it.

use std::collections::BTreeSet;

use shardmq::model::DeathReason;

use super::Judge;
use crate::clients::fact::{Known, NEVER, Tick};
use crate::clients::history::{Address, ChannelId, ConsumerId, Item, Message, Reading, Receipt, Verdict};
use crate::clients::topology::Kind;

impl Judge<'_> {
    /// Something that should yet come to these consumers, or to the `listening` channels.
    pub fn find_missing(&self, consumers: &[ConsumerId], listening: &BTreeSet<ChannelId>) -> Option<String> {
        // A full queue that nobody empties holds up the delayed messages for other queues too.
        let is_consumed = |queue| consumers.iter().any(|&id| self.history.consumers[id].queue == queue);
        let topology = &self.history.topology;
        let may_jam = topology.queue_ids().any(|queue| topology.queues[queue].may_refuse(0) && !is_consumed(queue));
        self.history.messages.iter().filter(|it| it.delay_ms.is_none() || !may_jam).find_map(|message| {
            if let Address::Requester(channel) = message.address {
                let is_missing = listening.contains(&channel) && message.confirmed() != NEVER && !message.has_come_back;
                return is_missing.then(|| format!("the reply {message:?} is lost"));
            }
            let targets = self.targets(message).into_iter().filter(|&(_, known)| known == Known::Yes);
            let mut items = targets.map(|(queue, _)| Item { message: message.id, queue, deaths: 0 });
            let item =
                items.find(|&item| self.is_owed(message, item) && !self.may_be_gone(item, message.sent, consumers))?;
            Some(format!("{} has lost {message:?}, which was confirmed", self.queue(item).name))
        })
    }

    fn is_owed(&self, message: &Message, item: Item) -> bool {
        match message.receipt {
            Some((Receipt::Confirmed, _)) => true,
            Some((Receipt::Read, _)) => {
                !self.history.was_troubled(message.sent, NEVER) && !self.queue(item).may_refuse(message.sent)
            }
            Some((Receipt::Refused, _)) | None => false,
        }
    }

    /// It came to its queue no earlier than `since`.
    fn may_be_gone(&self, item: Item, since: Tick, consumers: &[ConsumerId]) -> bool {
        let (queue, deliveries) = (self.queue(item), self.deliveries_of(item));
        let mut consumers_here = consumers.iter().filter(|&&id| self.history.consumers[id].queue == item.queue);
        let is_stream = queue.kind == Kind::Stream;
        // A delivery shows that nothing before it has removed the message.
        let since = deliveries.iter().map(|it| self.earliest(it)).fold(since, Tick::max);
        let was_settled = |verdict| {
            deliveries.iter().any(|it| it.received > since && it.settlement.is_some_and(|(given, _)| given == verdict))
        };
        let is_awaited = if is_stream {
            consumers_here.any(|&id| {
                self.history.consumers[id].reading == Some(Reading::ALL)
                    && deliveries.iter().all(|it| it.consumer != id)
            })
        } else {
            consumers_here.next().is_some() && !was_settled(Verdict::Ack)
        };
        if !is_awaited
            || queue.exists.since(since) != Known::Yes
            || queue.contents.attempts.iter().any(|purge| purge.ended > since)
            || (!self.is_stored(item) && self.history.has_restarted(since, NEVER))
            || self.blind_consumers(item.queue, since, NEVER).any(|consumer| consumer.no_ack)
        {
            return true;
        }
        let reasons = [DeathReason::Expired, DeathReason::MaxLength, DeathReason::DeliveryLimit];
        let may_have_died = (!is_stream && was_settled(Verdict::Reject))
            || reasons.into_iter().any(|reason| self.may_die_of(reason, item, since, self.history.last_tick()));
        let policy = queue.policy.as_ref().filter(|_| queue.has_policy.since(since) == Known::Yes);
        let graveyard =
            queue.graveyard.filter(|_| queue.rules.dead_letters || policy.is_some_and(|it| it.dead_letters));
        may_have_died && graveyard.is_none_or(|graveyard| self.may_be_gone(item.buried_in(graveyard), since, consumers))
    }
}
