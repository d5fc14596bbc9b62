//! A subscription. Dropping it cancels it.

use futures_lite::StreamExt;

use super::{BasicCancelOptions, Channel, Message};

pub struct Consumer {
    pub(super) channel: Channel,
    pub(super) lapin: lapin::Consumer,
}

impl Consumer {
    pub fn tag(&self) -> String {
        self.lapin.tag().to_string()
    }

    #[track_caller]
    pub fn receive(&mut self) -> Message {
        self.receive_unless_cancelled().expect("the consumer is not cancelled")
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.push(self.receive());
        }
        messages
    }

    /// Cancels, and returns the deliveries not yet taken. None can follow, so this proves absence.
    #[track_caller]
    pub fn cancel(self) -> Vec<Message> {
        self.channel.wait(self.channel.lapin.basic_cancel(self.lapin.tag(), BasicCancelOptions::default()));
        self.until_cancelled()
    }

    /// The deliveries up to a cancellation, by either side.
    #[track_caller]
    pub fn until_cancelled(mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(message) = self.receive_unless_cancelled() {
            messages.push(message);
        }
        messages
    }

    #[track_caller]
    fn receive_unless_cancelled(&mut self) -> Option<Message> {
        self.channel.wait(self.lapin.try_next()).map(Message::from)
    }
}
