//! Heartbeats. They go out twice in the agreed interval, and any input counts as the client's.

use super::{Connection, Context};
use crate::amqp::Frame;
use crate::limits::SILENT_TICKS_MAX;
use crate::model::{Millis, NEVER};

const TICK_MS_PER_SECOND: u64 = 500;

pub(super) struct Heartbeat {
    /// The agreed interval, or 0 for none.
    pub seconds: u16,
    pub next_tick_at: Millis,
    silent_ticks: u8,
}

impl Heartbeat {
    pub const NONE: Self = Self { seconds: 0, next_tick_at: NEVER, silent_ticks: 0 };

    pub fn start(&mut self, seconds: u16, now: Millis) {
        self.seconds = seconds;
        if seconds > 0 {
            self.schedule(now);
        }
    }

    pub fn stop(&mut self) {
        self.next_tick_at = NEVER;
    }

    #[inline]
    pub fn note_life(&mut self) {
        self.silent_ticks = 0;
    }

    fn schedule(&mut self, now: Millis) {
        self.next_tick_at = now + u64::from(self.seconds) * TICK_MS_PER_SECOND;
    }
}

impl Connection {
    pub(super) fn handle_heartbeat_tick(&mut self, context: &mut Context<'_>) {
        self.heartbeat.schedule(context.now);
        // A client can't be blamed for a silence that comes from our not reading, unless it doesn't read either.
        let is_excused = self.read_allowance(context.commons) == 0 && !self.session.output.is_backed_up();
        self.heartbeat.silent_ticks = if is_excused { 0 } else { self.heartbeat.silent_ticks + 1 };
        if self.heartbeat.silent_ticks > SILENT_TICKS_MAX {
            tracing::warn!(peer = %self.peer.address, "closing a connection that has missed its heartbeats");
            return self.hang_up(context);
        }
        // Eight bytes now and then cost less than keeping track of other traffic.
        if self.session.output.is_empty() {
            self.session.output.send_frame(Frame::HEARTBEAT);
        }
    }
}
