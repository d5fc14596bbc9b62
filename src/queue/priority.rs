//! Which lane a message waits in, and which lane is served next.

use super::lookup::Position;
use super::serve::Interrupted;
use super::{Context, Queue};
use crate::model::QueueType;

/// Holds refused publishes until they are dead-lettered. Lane 0 is priority 0, and lane n + 1 priority n.
/// The lane after the highest priority's has the pages of timetables.
pub(super) const REFUSED_LANE: usize = 1;

/// A quorum queue has two classes: priorities above this are high, and go two for each ordinary one.
const QUORUM_ORDINARY_MAX: u8 = 4;
const QUORUM_STREAK: u8 = 2;

impl Queue {
    #[inline]
    pub(super) fn lane_for(&self, priority: u8) -> usize {
        let level = match self.settings.kind {
            QueueType::Classic => priority.min(self.settings.max_priority),
            QueueType::Quorum if self.settings.group_header.is_none() => (priority > QUORUM_ORDINARY_MAX).into(),
            _ => 0,
        };
        if level == 0 { 0 } else { usize::from(level) + 1 }
    }

    #[inline]
    pub(super) fn page_lane_number(&self) -> usize {
        self.lane_for(u8::MAX).max(REFUSED_LANE) + 1
    }

    /// The lanes that consumers are served from, lowest first.
    #[inline]
    pub(super) fn served_lanes(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let end = if self.lanes.len() > REFUSED_LANE { self.page_lane_number() } else { usize::MAX };
        (0..self.lanes.len().min(end)).filter(|&lane| lane != REFUSED_LANE)
    }

    #[inline]
    pub(super) fn highest_ready_lane(&self) -> Option<usize> {
        self.served_lanes().rev().find(|&lane| self.lanes[lane].first_ready().is_some())
    }

    /// The message that leaves next, and how long a run may start with it.
    #[inline(always)]
    pub(super) fn next_ready(&mut self, context: &mut Context<'_>) -> Result<Option<(Position, u64)>, Interrupted> {
        let quorum = self.settings.kind == QueueType::Quorum;
        if quorum && let Some(position) = self.next_requeued(context)? {
            return Ok(Some((position, 1)));
        }
        while let Some(highest) = self.highest_ready_lane() {
            let contested = quorum && highest > 0 && self.lanes[0].first_ready().is_some();
            let lane = if contested && self.priority_streak >= QUORUM_STREAK { 0 } else { highest };
            if let Some(position) = self.head_of(lane, context)? {
                // A redelivery is stamped with its own count.
                let is_stamped = self.delivery_counts.is_some() && self.lanes[lane].is_seen(position.sequence);
                let single = contested || is_stamped;
                return Ok(Some((position, if single { 1 } else { u64::MAX })));
            }
        }
        Ok(None)
    }

    /// A quorum queue has delivered fresh messages from `lane`.
    pub(super) fn note_served_lane(&mut self, lane: usize) {
        let contested = lane > 0 && self.lanes[0].first_ready().is_some();
        self.priority_streak = if contested { self.priority_streak + 1 } else { 0 };
    }
}
