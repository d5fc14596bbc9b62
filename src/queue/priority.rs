//! Which lane a message waits in, and which lane is served next.

use super::lane::Position;
use super::serve::Interrupted;
use super::{Context, Queue};
use crate::model::QueueType;

/// Holds refused publishes until they are dead-lettered. Lane 0 is priority 0, and lane n + 1 priority n.
pub(super) const REFUSED_LANE: usize = 1;

/// A quorum queue has two classes: priorities above this are high, and go two for each ordinary one.
const QUORUM_ORDINARY_MAX: u8 = 4;
const QUORUM_STREAK: u8 = 2;

impl Queue {
    #[inline]
    pub(super) fn lane_for(&self, priority: u8) -> usize {
        let level = match self.settings.kind {
            QueueType::Classic => priority.min(self.settings.max_priority),
            QueueType::Quorum => (priority > QUORUM_ORDINARY_MAX).into(),
        };
        if level == 0 { 0 } else { usize::from(level) + 1 }
    }

    #[inline]
    pub(super) fn highest_ready_lane(&self) -> Option<usize> {
        (0..self.lanes.len()).rev().find(|&lane| lane != REFUSED_LANE && self.lanes[lane].first_ready().is_some())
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
                let single = contested || (quorum && !self.lanes[lane].returned().is_empty());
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
