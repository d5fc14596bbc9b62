//! Numbered messages in bulk, through the raw client.

use std::ops::Range;

use shardmq::amqp::method::*;
use shardmq::amqp::{PERSISTENT, Properties};
use shardmq::limits::KIB;

use crate::support::raw::{TUNING, announcing, message_frames, to_queue};
use crate::support::*;

pub const BODY_BYTES: usize = 16 * KIB;

fn body(number: usize) -> Vec<u8> {
    (number as u64).to_le_bytes().repeat(BODY_BYTES / 8)
}

/// Message `n` has the tag `n + 1`.
pub struct Publisher {
    raw: Raw,
    pub sent: usize,
    answered: usize,
    pub confirmed: Vec<usize>,
    properties: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Confirmed,
    Refused,
    Blocked,
    Unblocked,
}

impl Publisher {
    pub fn new(broker: &Broker, persistent: bool) -> Self {
        let mut raw = broker.socket().opened_with(announcing("connection.blocked").as_table(), TUNING);
        raw.call(1, ConfirmSelect::default(), ConfirmSelectOk {});
        let mut properties = Vec::new();
        Properties { delivery_mode: persistent.then_some(PERSISTENT), ..Default::default() }.encode(&mut properties);
        Self { raw, sent: 0, answered: 0, confirmed: Vec::new(), properties }
    }

    pub fn send(&mut self, queue: &str) {
        self.raw.write(&message_frames(1, to_queue(queue), &self.properties, &body(self.sent)));
        self.sent += 1;
    }

    /// Publishes to the queues in turn, and expects every message to be confirmed.
    #[track_caller]
    pub fn send_all(&mut self, queues: &[impl AsRef<str>], count: usize) {
        for queue in queues.iter().cycle().take(count) {
            self.send(queue.as_ref());
        }
        while self.confirmed.len() < self.sent {
            assert_eq!(self.reply(), Reply::Confirmed);
        }
    }

    /// Publishes one by one, up to the first reply that is no confirm.
    pub fn send_while_confirmed(&mut self, queue: &str) -> Reply {
        loop {
            self.send(queue);
            match self.reply() {
                Reply::Confirmed => {}
                other => return other,
            }
        }
    }

    pub fn is_answered(&self) -> bool {
        self.answered == self.sent
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        match self.raw.next_frame().method() {
            Method::BasicAck(BasicAck { delivery_tag, multiple }) => {
                let end = delivery_tag as usize;
                self.confirmed.extend(if multiple { self.answered } else { end - 1 }..end);
                self.answered = end;
                Reply::Confirmed
            }
            Method::BasicNack(BasicNack { delivery_tag, .. }) => {
                self.answered = delivery_tag as usize;
                Reply::Refused
            }
            Method::ConnectionBlocked(_) => Reply::Blocked,
            Method::ConnectionUnblocked(_) => Reply::Unblocked,
            other => panic!("unexpected {other:?}"),
        }
    }
}

/// Receives all that is ready and returns the numbers. It acknowledges those that `acks` picks.
/// The others stay unacknowledged for as long as the connection lives.
#[track_caller]
pub fn consume(broker: &Broker, queue: &str, acks: impl Fn(usize) -> bool) -> (Vec<usize>, Raw) {
    let (count, mut raw, mut numbers) = (broker.channel().ready(queue), broker.raw(), Vec::new());
    raw.consume(queue, "all");
    for delivery_tag in 1..=count.into() {
        raw.receive(1, BasicDeliver::ID);
        let received = raw.content().body();
        let number = u64::from_le_bytes(*received.first_chunk().unwrap()) as usize;
        assert!(received == body(number), "message {number} was altered");
        if acks(number) {
            raw.send(1, BasicAck { delivery_tag, multiple: false });
        }
        numbers.push(number);
    }
    raw.send(1, BasicCancel { consumer_tag: "all", no_wait: true });
    (numbers, raw)
}

#[track_caller]
pub fn drain(broker: &Broker, queue: &str) -> Vec<usize> {
    let (numbers, raw) = consume(broker, queue, |_| true);
    raw.hang_up();
    numbers
}

pub fn list(range: Range<usize>) -> Vec<usize> {
    range.collect()
}
