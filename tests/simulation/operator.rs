//! What an operator does beside the clients: policies, pauses, and closing connections.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use shardmq::catalog::{ApplyTo, Change, DEFAULT_VHOST, Policy};
use shardmq::model::ShardId;

use crate::clients::{Clients, Dice, History, Known, QueueId, Tick};
use crate::machine::Machine;

/// For one run.
pub struct Operator {
    random: Rng,
    /// How often in a thousand steps it does each.
    policies: u16,
    pauses: u16,
    closings: u16,
    /// Each with whether it has succeeded, once that is known.
    requests: Vec<(Tick, Rc<Cell<Option<bool>>>)>,
}

impl Operator {
    pub fn new(mut random: Rng) -> Self {
        let (policies, pauses, closings) =
            (random.pick(&[10, 60]), random.pick(&[0, 0, 30]), random.pick(&[0, 0, 0, 5]));
        Self { random, policies, pauses, closings, requests: Vec::new() }
    }

    pub fn act(&mut self, machine: &mut Machine, clients: &mut Clients) {
        let history = clients.history();
        self.collect(history);
        let (roll, id) = (self.random.u16(..1000), QueueId(self.random.usize(..history.topology.queues.len())));
        if roll < self.policies {
            self.toggle_policy(id, machine, history);
        } else if roll < self.policies + self.pauses {
            let pauses = history.topology.queues[id].is_paused.seems() == Known::No;
            self.pause(id, pauses, machine, history);
        } else if roll < self.policies + self.pauses + self.closings {
            clients.expect_closing();
            let shard = ShardId(self.random.u8(..machine.shards() as u8));
            machine.shard(shard).close_connections("an operator says so", |_, _| true);
        }
    }

    pub fn resume_all(&mut self, machine: &mut Machine, history: &mut History) {
        for id in history.topology.queue_ids() {
            if history.topology.queues[id].is_paused.since(history.last_tick()) != Known::No {
                self.pause(id, false, machine, history);
            }
        }
    }

    /// Notes the answers that have come. Returns whether those were all.
    pub fn collect(&mut self, history: &mut History) -> bool {
        self.requests.retain(|(began, answer)| answer.get().map(|success| history.conclude(*began, success)).is_none());
        self.requests.is_empty()
    }

    pub fn handle_ending(mut self, history: &mut History) {
        self.collect(history);
        self.requests.into_iter().for_each(|(began, _)| history.conclude(began, false));
    }

    fn toggle_policy(&mut self, id: QueueId, machine: &mut Machine, history: &mut History) {
        let (now, topology) = (history.tick(), &mut history.topology);
        let (queue, vhost) = (&topology.queues[id], DEFAULT_VHOST.into());
        let Some(rules) = &queue.policy else { return };
        let (name, puts) = (queue.name.as_str().into(), queue.has_policy.seems() == Known::No);
        let change = if puts {
            let (pattern, definition) = (queue.name.clone().try_into().unwrap(), topology.definition(queue, rules, ""));
            let apply_to = ApplyTo::Queues;
            Change::PutPolicy(Arc::new(Policy {
                vhost,
                name,
                is_operator: false,
                pattern,
                apply_to,
                priority: 0,
                definition,
            }))
        } else {
            Change::DeletePolicy { vhost, name, is_operator: false }
        };
        topology.queues[id].has_policy.begin(puts, now);
        self.propose(change, now, machine);
    }

    fn pause(&mut self, id: QueueId, paused: bool, machine: &mut Machine, history: &mut History) {
        let now = history.tick();
        let queue = &mut history.topology.queues[id];
        queue.is_paused.begin(paused, now);
        let change = Change::PauseQueue { vhost: DEFAULT_VHOST.into(), name: queue.name.as_str().into(), paused };
        self.propose(change, now, machine);
    }

    fn propose(&mut self, change: Change, now: Tick, machine: &mut Machine) {
        tracing::debug!("{now} operator -> {change:?}");
        let answer = Rc::new(Cell::new(None));
        self.requests.push((now, answer.clone()));
        machine.shard(ShardId::SEQUENCER).propose(change, move |result| answer.set(Some(result.is_ok())));
    }
}
