//! The headers exchange: a binding's arguments are criteria, of which a message must meet all or any.
//!
//! Matching has two steps. The first looks up each header, to learn which criteria the message
//! meets. The second walks a trie of the sets of criteria that bindings ask for, along met criteria
//! only. So a criterion that many bindings share is one step, and bindings that fail cost nothing
//! beyond their common start. A binding with `any` is entered as one set for each of its criteria.
//! A match that takes more than `MATCH_STEPS_MAX` all the same is given up.

use std::hash::Hash;

use super::Scratch;
use super::destinations::Destinations;
use super::trie::{NodeId, Payload, Trie};
use crate::amqp::terms::{binary, term, type_name};
use crate::amqp::{Exception, ReplyCode, Table, Value};
use crate::limits::MATCH_STEPS_MAX;

pub struct Headers<D> {
    /// A criterion is a node here: a name asks for presence, and a value below it for equality.
    criteria: Trie<Uses>,
    /// A set of criteria is a path here, in the order of their ids.
    sets: Trie<Destinations<D>>,
}

/// How many times bindings name a criterion.
#[derive(Default)]
struct Uses(u32);

impl Payload for Uses {
    fn is_unused(&self) -> bool {
        self.0 == 0
    }
}

impl<D: Copy + Eq + Hash> Payload for Destinations<D> {
    fn is_unused(&self) -> bool {
        self.is_empty()
    }
}

impl<D: Copy + Eq + Hash> Headers<D> {
    pub fn new() -> Self {
        Self { criteria: Trie::new(), sets: Trie::new() }
    }

    pub fn insert(&mut self, arguments: Table<'_>, destination: D) {
        let Ok(mode) = Mode::of(arguments) else { return };
        let criteria = sorted(mode.criteria(arguments).map(|path| self.criteria.find_or_insert(path)));
        for &criterion in &criteria {
            self.criteria[criterion].value.0 += 1;
        }
        for set in mode.sets(&criteria) {
            let node = self.sets.find_or_insert(set.iter().map(|criterion| criterion.to_label()));
            self.sets[node].value.insert(destination);
        }
    }

    pub fn remove(&mut self, arguments: Table<'_>, destination: D) {
        let Ok(mode) = Mode::of(arguments) else { return };
        let criteria = sorted(mode.criteria(arguments).filter_map(|path| self.criteria.find(path)));
        for set in mode.sets(&criteria) {
            if let Some(node) = self.sets.find(set.iter().map(|criterion| criterion.to_label())) {
                self.sets[node].value.remove(destination);
                self.sets.prune(node);
            }
        }
        for criterion in criteria {
            self.criteria[criterion].value.0 -= 1;
            self.criteria.prune(criterion);
        }
    }

    pub fn matches(&self, headers: Table<'_>, scratch: &mut Scratch, found: &mut Vec<D>) {
        self.find_met_criteria(headers, scratch);
        let Scratch { nodes: met, branches, steps, .. } = scratch;
        let steps_max = *steps + MATCH_STEPS_MAX;
        branches.clear();
        branches.push((NodeId::ROOT, 0));
        while *steps <= steps_max
            && let Some((id, first)) = branches.pop()
        {
            let node = &self.sets[id];
            node.value.append_to(found);
            let children = (first..met.len())
                .inspect(|_| *steps += 1)
                .filter_map(|next| Some((self.sets.child(id, &met[next].to_label())?, next + 1)));
            branches.extend(children.take(node.children() as usize));
        }
    }

    /// Leaves the criteria in `scratch.nodes`, sorted. Of headers with the same name, the first counts.
    #[inline]
    fn find_met_criteria(&self, headers: Table<'_>, scratch: &mut Scratch) {
        let Scratch { nodes: met, seen, bytes, .. } = scratch;
        met.clear();
        seen.clear();
        for (name, value) in headers.iter() {
            let Some(name) = self.criteria.child(NodeId::ROOT, name).filter(|&name| seen.insert(name)) else {
                continue;
            };
            if !self.criteria[name].value.is_unused() {
                met.push(name);
            }
            if self.criteria[name].children() > 0 {
                bytes.clear();
                write_comparable(value, bytes);
                met.extend(self.criteria.child(name, bytes));
            }
        }
        met.sort_unstable();
    }
}

/// What a binding's `x-match` says.
#[derive(Clone, Copy)]
pub struct Mode {
    needs_all: bool,
    /// Whether arguments that start with `x-` are criteria too.
    with_x: bool,
}

impl Mode {
    pub fn of(arguments: Table<'_>) -> Result<Self, Exception> {
        match arguments.get("x-match") {
            None | Some(Value::String(b"all")) => Ok(Self { needs_all: true, with_x: false }),
            Some(Value::String(b"any")) => Ok(Self { needs_all: false, with_x: false }),
            Some(Value::String(b"all-with-x")) => Ok(Self { needs_all: true, with_x: true }),
            Some(Value::String(b"any-with-x")) => Ok(Self { needs_all: false, with_x: true }),
            Some(Value::String(other)) => Err(ReplyCode::PreconditionFailed.because(format_args!(
                "Invalid x-match field value {}; expected all, any, all-with-x, or any-with-x",
                binary(other)
            ))),
            Some(other) => Err(ReplyCode::PreconditionFailed
                .because(format_args!("Invalid x-match field type {}; expected longstr", describe(other)))),
        }
    }

    /// Each criterion as a path: its name, then its value unless that is void.
    fn criteria(self, arguments: Table<'_>) -> impl Iterator<Item = Vec<Vec<u8>>> {
        let is_criterion = move |name: &[u8]| if self.with_x { name != b"x-match" } else { !name.starts_with(b"x-") };
        arguments.iter().filter(move |(name, _)| is_criterion(name)).map(|(name, value)| {
            if value == Value::Void {
                return vec![name.to_vec()];
            }
            let mut comparable = Vec::new();
            write_comparable(value, &mut comparable);
            vec![name.to_vec(), comparable]
        })
    }

    /// The sets of criteria that each suffice for a match.
    fn sets(self, criteria: &[NodeId]) -> Vec<&[NodeId]> {
        if self.needs_all { vec![criteria] } else { criteria.chunks(1).collect() }
    }
}

fn sorted(criteria: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    let mut criteria: Vec<_> = criteria.collect();
    criteria.sort_unstable();
    criteria.dedup();
    criteria
}

/// Appends bytes that are the same for header values that RabbitMQ takes as equal.
#[inline]
pub fn write_comparable(value: Value<'_>, out: &mut Vec<u8>) {
    if let Value::Bytes(bytes) = value { Value::String(bytes) } else { value }.write_canonical(out);
}

/// A value's type and, if it is simple, the value, in RabbitMQ's words.
fn describe(value: Value<'_>) -> String {
    match value {
        Value::Array(_) | Value::Table(_) => type_name(value).to_owned(),
        _ => format!("{} (value {})", type_name(value), term(value)),
    }
}
