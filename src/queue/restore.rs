//! Taking over what the last run left of a queue. All that was unacknowledged is ready again.

use std::ops::Range;

use super::lane::Lane;
use super::priority::REFUSED_LANE;
use super::timetable::{Entry, Sheaf};
use super::{Context, Queue};
use crate::model::{QueueType, lane_of};
use crate::store::{Mark, RecoveredQueue};

impl Queue {
    pub fn restore(&mut self, RecoveredQueue { lanes, marks, expires }: RecoveredQueue, context: &mut Context<'_>) {
        self.lanes = lanes.into_iter().map(Lane::restore).collect();
        (self.has_stored_state, self.must_trim) = (true, true);
        let is_delay = self.settings.kind == QueueType::Delay;
        if expires && !is_delay {
            self.expiry.get_or_insert_default();
        }
        for (range, mark) in marks {
            let lane = lane_of(range.start);
            match mark {
                Mark::Settled => {}
                Mark::Delivered(times) => self.restore_delivery_count(range, times),
                Mark::Dead(reason) => {
                    self.lanes[lane].end_wait(range.clone());
                    for run in self.lanes[lane].returned().runs_in(range).collect::<Vec<_>>() {
                        self.lanes[lane].hold(run.clone());
                        self.condemn(run, reason, context);
                    }
                }
                Mark::Gaps => self.lanes[lane].has_gaps = true,
                Mark::Waiting => self.lanes[lane].restore_wait(range),
                // The log makes these of a time to live, which a delayed or a refused message hasn't begun.
                Mark::Due { .. } if lane == REFUSED_LANE || (is_delay && self.lanes[lane].is_ready(range.start)) => {}
                Mark::Due { purpose, due, note } => {
                    range.for_each(|sequence| self.restore_entry(purpose, Entry { due, sequence, note }))
                }
                Mark::Paged { purpose, due, spread_ms, record, pages } => {
                    let (Range { start: first, end }, last_due) = (range, due.saturating_add(spread_ms.into()));
                    self.restore_sheaf(purpose, Sheaf { start: (due, first), last_due, first, end, record, pages });
                }
            }
        }
        self.drop_unclaimed_pages();
        self.enforce_delivery_limit_after_restart(context);
    }
}
