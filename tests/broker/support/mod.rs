//! What the tests are written with: a [`Broker`] for each, and two clients. [`Channel`] is `lapin`
//! made blocking; [`Raw`] sends what no decent client would.
//!
//! Every wait gives up after [`PATIENCE`], and every helper panics at its caller when the broker
//! does something that the test didn't say it would.

mod broker;
mod channel;
mod connection;
mod consumer;
mod message;
pub mod process;
pub mod raw;

use std::cell::Cell;
use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use broker::Broker;
pub use channel::{Channel, Outcome};
pub use consumer::Consumer;
pub use lapin::options::*;
pub use lapin::types::{AMQPValue, FieldTable};
pub use macro_rules_attribute::apply;
pub(crate) use message::table;
pub use message::{IntoValue, Message, bodies, headers, numbers, persistent, properties};
pub use raw::Raw;

/// Long enough for a loaded machine, and for the broker's slowest timer, the handshake limit.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Ends a test that waits for nothing long, but loops, as on a queue that never drains.
const TEST_LIMIT: Duration = Duration::from_secs(120);

thread_local! {
    static TEST_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// Both clients call this before each wait.
#[track_caller]
fn check_test_limit() {
    assert!(TEST_BEGAN.get().elapsed() < TEST_LIMIT, "the test has run for over {TEST_LIMIT:?}");
}

/// Enough queues that, on four shards, some surely live apart from each other and from their client.
pub const SEVERAL: usize = 8;

/// Polls until `probe` gives `expected`, for effects that no reply announces.
#[track_caller]
pub fn eventually<T: PartialEq + Debug>(expected: T, mut probe: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = probe();
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "waited for {expected:?}, but still find {found:?}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The whole reply text for a code and its detail. The names are spelt out here, not taken from
/// the broker, so that a wrong one shows.
pub fn reply_text(code: u16, detail: &str) -> String {
    let name = match code {
        320 => "CONNECTION_FORCED",
        403 => "ACCESS_REFUSED",
        404 => "NOT_FOUND",
        405 => "RESOURCE_LOCKED",
        406 => "PRECONDITION_FAILED",
        501 => "FRAME_ERROR",
        503 => "COMMAND_INVALID",
        504 => "CHANNEL_ERROR",
        505 => "UNEXPECTED_FRAME",
        530 => "NOT_ALLOWED",
        540 => "NOT_IMPLEMENTED",
        _ => panic!("no name for reply code {code}"),
    };
    format!("{name} - {detail}")
}

/// Makes two tests of a function that takes a broker: one on one shard, and one on four.
macro_rules! on_one_shard_and_four {
    ($launch:path, $(#[$attribute:meta])* fn $name:ident $parameters:tt $body:block) => {
        $(#[$attribute])*
        fn $name $parameters $body

        mod $name {
            #[test]
            fn one_shard() {
                $launch(module_path!(), 1, |broker| super::$name(broker));
            }

            #[test]
            fn four_shards() {
                $launch(module_path!(), 4, |broker| super::$name(broker));
            }
        }
    };
}

/// Marks a test of behaviour that shardmq shares with RabbitMQ.
macro_rules! on_any_broker {
    ($($test:tt)*) => { $crate::support::on_one_shard_and_four!($crate::support::Broker::test_any, $($test)*); };
}

/// Marks a test that controls the process, or that checks a deliberate difference from RabbitMQ.
macro_rules! on_shardmq {
    ($($test:tt)*) => { $crate::support::on_one_shard_and_four!($crate::support::Broker::test_own, $($test)*); };
}

pub(crate) use {on_any_broker, on_one_shard_and_four, on_shardmq};
