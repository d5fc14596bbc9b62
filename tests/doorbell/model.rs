//! The mailboxes' real doorbell under loom, which tries the interleavings and reorderings that the
//! memory model allows. The channel is a counter here, with no more than release and acquire.

#[path = "../../src/runtime/mesh/doorbell.rs"]
mod doorbell;

use std::cell::Cell;
use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use loom::thread;

use self::doorbell::Doorbell;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Sender,
    Owner,
}

loom::thread_local! {
    static HAS_WEAK_FENCES: Cell<bool> = Cell::new(false);
}

/// What the doorbell takes for the standard library's.
fn fence(ordering: Ordering) {
    loom::sync::atomic::fence(if HAS_WEAK_FENCES.with(Cell::get) { Ordering::AcqRel } else { ordering });
}

#[derive(Default)]
struct Mailbox {
    doorbell: Doorbell,
    sent: AtomicUsize,
    rings: AtomicUsize,
}

impl Mailbox {
    fn ring_if(&self, must_ring: bool) {
        if must_ring {
            self.rings.fetch_add(1, Ordering::Release);
        }
    }

    fn send(&self) {
        self.sent.fetch_add(1, Ordering::Release);
        self.ring_if(self.doorbell.must_ring());
    }
}

/// The owner falls asleep `sleeps` times, woken in between by the bell or by anything else. When
/// the senders are done, it has all the mail or its last sleep has been ended.
fn check(senders: usize, sleeps: usize, weakened: Option<Side>) {
    let mut model = loom::model::Builder::new();
    // With three threads, trying every schedule takes too long.
    model.preemption_bound = (senders > 1).then_some(2);
    model.check(move || {
        let play = move |side| HAS_WEAK_FENCES.with(|is_weak| is_weak.set(weakened == Some(side)));
        let mailbox = Arc::new(Mailbox::default());
        let send = |mailbox: Arc<Mailbox>| {
            thread::spawn(move || {
                play(Side::Sender);
                mailbox.send();
            })
        };
        let threads: Vec<_> = std::iter::repeat_n(mailbox.clone(), senders).map(send).collect();

        play(Side::Owner);
        let (mut heard, mut received) = (0, 0);
        for sleep in 0..sleeps {
            if sleep > 0 {
                heard = mailbox.rings.load(Ordering::Acquire);
                mailbox.doorbell.wake_up();
                received = mailbox.sent.load(Ordering::Acquire);
            }
            mailbox.ring_if(mailbox.doorbell.fall_asleep(|| mailbox.sent.load(Ordering::Acquire) > received));
        }

        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let rings = mailbox.rings.load(Ordering::Acquire);
        assert!(received == senders || rings > heard, "the owner sleeps on its mail");
        assert!(rings <= sleeps, "the bell has rung twice for one sleep");
    });
}

#[test]
fn mail_never_waits_for_an_owner_that_sleeps() {
    check(1, 3, None);
}

#[test]
fn nor_does_the_mail_of_two_senders() {
    check(2, 2, None);
}

#[test]
#[should_panic = "the owner sleeps on its mail"]
fn a_weaker_fence_of_the_sender_is_caught() {
    check(1, 1, Some(Side::Sender));
}

#[test]
#[should_panic = "the owner sleeps on its mail"]
fn a_weaker_fence_of_the_owner_is_caught() {
    check(1, 1, Some(Side::Owner));
}
