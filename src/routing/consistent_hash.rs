//! The `x-consistent-hash` exchange: a message goes to one destination, picked by a hash of its key,
//! a header or a property. A binding's key is its weight.
//!
//! Every destination has the same number of points on a ring, placed by its identity. A message
//! probes the ring in a few places, and the point with the least distance ÷ weight after a probe
//! wins. So shares follow the weights, a weight costs no memory, and a change moves only the
//! messages that the changed destination gains or loses.
//!
//! Users rely on a key staying with its queue: the hashes and constants here must never change.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::num::IntErrorKind;

use slab::Slab;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::Scratch;
use super::headers::write_comparable;
use crate::amqp::terms::binary;
use crate::amqp::{Exception, Properties, ReplyCode, Table};

/// A share strays from its weight by about 1 / √(points × (2 × probes − 1)), which makes 3%.
const POINTS: u64 = 128;
/// Each takes 32 bits of one 128-bit hash.
const PROBES: u32 = 4;
/// A destination's points, in a tree whose nodes may be half full.
pub const MEMBER_BYTES: usize = 2 * POINTS as usize * size_of::<(u32, u32)>();

pub struct ConsistentHash<D> {
    source: Source,
    /// How many bindings give a destination each weight. The greatest weight counts.
    bindings: BTreeMap<(D, u32), u32>,
    slots: BTreeMap<D, u32>,
    members: Slab<Member<D>>,
    /// Points as (position, slot in `members`), in one ring for each power of two of weight, under
    /// the greatest weight that it can hold. That bound ends a search within a few points.
    rings: BTreeMap<u32, BTreeSet<(u32, u32)>>,
}

struct Member<D> {
    destination: D,
    identity: u64,
    weight: u32,
}

impl<D> Member<D> {
    fn ring(&self) -> u32 {
        u32::MAX >> self.weight.leading_zeros()
    }

    fn points(&self, slot: u32) -> impl Iterator<Item = (u32, u32)> {
        (0..POINTS).map(move |point| (xxh3_64_with_seed(&point.to_le_bytes(), self.identity) as u32, slot))
    }
}

impl<D: Copy + Ord> ConsistentHash<D> {
    pub fn new(arguments: Table<'_>) -> Result<Self, Exception> {
        Ok(Self {
            source: Source::of(arguments)?,
            bindings: BTreeMap::new(),
            slots: BTreeMap::new(),
            members: Slab::new(),
            rings: BTreeMap::new(),
        })
    }

    pub fn reads_properties(&self) -> bool {
        !matches!(self.source, Source::RoutingKey)
    }

    pub fn insert(&mut self, key: &str, destination: D, identity: u64) {
        let Ok(weight) = parse_weight(key) else { return };
        *self.bindings.entry((destination, weight)).or_default() += 1;
        self.place(destination, identity);
    }

    pub fn remove(&mut self, key: &str, destination: D, identity: u64) {
        let Ok(weight) = parse_weight(key) else { return };
        if let Entry::Occupied(mut count) = self.bindings.entry((destination, weight)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.place(destination, identity);
    }

    /// Brings a destination's points into line with its bindings.
    fn place(&mut self, destination: D, identity: u64) {
        if let Some(slot) = self.slots.remove(&destination) {
            let member = self.members.remove(slot as usize);
            let ring = self.rings.entry(member.ring()).or_default();
            for point in member.points(slot) {
                ring.remove(&point);
            }
            self.rings.retain(|_, ring| !ring.is_empty());
        }
        if let Some((&(_, weight), _)) = self.bindings.range((destination, 0)..=(destination, u32::MAX)).next_back() {
            let member = Member { destination, identity, weight };
            let slot = self.members.vacant_key() as u32;
            self.rings.entry(member.ring()).or_default().extend(member.points(slot));
            self.members.insert(member);
            self.slots.insert(destination, slot);
        } else if self.members.is_empty() {
            (self.bindings, self.slots, self.members, self.rings) = Default::default();
        }
    }

    pub fn choose(&self, key: &[u8], properties: &Properties<'_>, scratch: &mut Scratch) -> Option<D> {
        let hash = xxh3_128(self.source.read(key, properties, &mut scratch.bytes));
        let mut best: Option<(u64, &Member<D>)> = None;
        for (&weight_bound, ring) in self.rings.iter().rev() {
            for probe in (0..PROBES).map(|probe| (hash >> (32 * probe)) as u32) {
                for &(position, slot) in ring.range((probe, 0)..).chain(ring) {
                    let distance = u64::from(position.wrapping_sub(probe));
                    // Compares distance ÷ weight by cross-multiplying. Identity settles a tie.
                    let wins = |weight: u32, identity: u64| {
                        best.is_none_or(|(least, leader)| {
                            (distance * u64::from(leader.weight), identity)
                                < (least * u64::from(weight), leader.identity)
                        })
                    };
                    if !wins(weight_bound, 0) {
                        break;
                    }
                    let member = &self.members[slot as usize];
                    if wins(member.weight, member.identity) {
                        best = Some((distance, member));
                    }
                }
            }
        }
        best.map(|(_, member)| member.destination)
    }
}

/// Weights beyond 32 bits count as the greatest.
pub fn parse_weight(key: &str) -> Result<u32, Exception> {
    let refuse = |must: &str| Err(ReplyCode::PreconditionFailed.because(format_args!("The binding key must {must}")));
    match key.parse::<i64>().map_err(|error| *error.kind()) {
        Ok(weight @ 1..) => Ok(weight.try_into().unwrap_or(u32::MAX)),
        Err(IntErrorKind::PosOverflow) if key.bytes().skip(1).all(|byte| byte.is_ascii_digit()) => Ok(u32::MAX),
        Ok(_) | Err(IntErrorKind::NegOverflow) => refuse("be greater than 0"),
        Err(_) => refuse(&format!("be an integer: {}", binary(key.as_bytes()))),
    }
}

/// The part of a message that is hashed.
enum Source {
    RoutingKey,
    Header(Box<str>),
    CorrelationId,
    MessageId,
    Timestamp,
}

impl Source {
    fn of(arguments: Table<'_>) -> Result<Self, Exception> {
        let refusal = |detail: &str| ReplyCode::PreconditionFailed.because(detail);
        let text = |name| {
            let value = arguments.get(name);
            value.map(|value| value.as_str().ok_or_else(|| refusal(&format!("{name} must be a string")))).transpose()
        };
        match (text("hash-header")?, text("hash-property")?) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(name), None) => Ok(Self::Header(name.into())),
            (None, Some("correlation_id")) => Ok(Self::CorrelationId),
            (None, Some("message_id")) => Ok(Self::MessageId),
            (None, Some("timestamp")) => Ok(Self::Timestamp),
            (None, Some(other)) => Err(refusal(&format!("Unsupported property: {other}"))),
            (Some(_), Some(_)) => Err(refusal("hash-header and hash-property are mutually exclusive")),
        }
    }

    /// A missing part reads as empty, so all messages without it go to the same destination.
    fn read<'a>(&self, key: &'a [u8], properties: &Properties<'a>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        match self {
            Self::RoutingKey => return key,
            Self::CorrelationId => return properties.correlation_id.unwrap_or_default(),
            Self::MessageId => return properties.message_id.unwrap_or_default(),
            Self::Timestamp => buffer.extend(properties.timestamp.into_iter().flat_map(u64::to_be_bytes)),
            Self::Header(name) => {
                if let Some(value) = properties.headers.and_then(|headers| headers.get(name)) {
                    write_comparable(value, buffer);
                }
            }
        }
        buffer
    }
}
