//! Clients that keep a broker busy, and hold it to its promises across restarts.
//!
//! They do no I/O of their own, so they serve both the simulated broker and the real one.

mod audit;
mod history;
mod link;
mod tenant;

use fastrand::Rng;
use shardmq::model::Millis;

pub use self::audit::Auditor;
pub use self::link::{Incoming, Link, Wire};
use self::tenant::{Session, Tenant};

/// A tenant whose connection was closed waits until the broker has dealt with all that it had sent.
const RECONNECT_MS: Millis = 600;

/// The broker is no more.
#[derive(Debug)]
pub struct Down;

/// A running broker, as its clients reach it.
pub trait Network {
    const ACK_HOLDS_AFTER_MS: Millis;
    const PATIENCE_MS: Millis = 30_000;

    fn now(&self) -> Millis;

    fn connect(&mut self) -> Result<Wire, Down>;

    /// Lets a little time pass, and moves bytes.
    fn step(&mut self) -> Result<(), Down>;

    /// How often the broker's disk has failed it so far.
    fn disk_failures(&self) -> u32;

    fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> Result<(), Down> {
        let deadline = self.now() + Self::PATIENCE_MS;
        while !holds(self) {
            assert!(self.now() < deadline, "waited in vain until {what}");
            self.step()?;
        }
        Ok(())
    }
}

/// How a run of the broker has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// After [`Clients::pause`].
    CleanStop,
    Crash,
}

pub struct Clients {
    random: Rng,
    tenants: Vec<(Tenant, Presence)>,
    /// The disk's failures before this run.
    earlier_failures: u32,
}

enum Presence {
    AwayUntil(Millis),
    Connected(Box<Session>),
}

impl Clients {
    pub fn new(mut random: Rng) -> Self {
        let tenants = (0..random.usize(1..4))
            .map(|number| (Tenant::new(&format!("tenant{number}"), &mut random), Presence::AwayUntil(0)));
        Self { tenants: tenants.collect(), random, earlier_failures: 0 }
    }

    /// To be called first in each run. Reading the messages marks them as delivered, so it is
    /// often left to a later run.
    pub fn audit(&mut self, network: &mut impl Network) -> Result<(), Down> {
        self.earlier_failures = network.disk_failures();
        let mut auditor = Auditor::connect(network)?;
        for (tenant, _) in &mut self.tenants {
            auditor.check_definitions(tenant)?;
            if self.random.bool() {
                auditor.check_messages(tenant, self.random.u8(..3) == 0)?;
            }
        }
        Ok(())
    }

    /// Like `audit`, and leaves no message.
    pub fn drain(&mut self, network: &mut impl Network) -> Result<(), Down> {
        let mut auditor = Auditor::connect(network)?;
        self.tenants.iter_mut().try_for_each(|(tenant, _)| {
            auditor.check_definitions(tenant)?;
            auditor.check_messages(tenant, true)
        })
    }

    pub fn check_progress(&self, network: &mut impl Network) -> Result<(), Down> {
        Auditor::connect(network)?.check_progress()
    }

    pub fn work(&mut self, network: &mut impl Network, duration_ms: Millis) -> Result<(), Down> {
        let end = network.now() + duration_ms;
        while network.now() < end {
            for (tenant, presence) in &mut self.tenants {
                match presence {
                    Presence::Connected(session) => session.act(tenant, network.now(), &mut self.random),
                    Presence::AwayUntil(time) if *time > network.now() => {}
                    _ => *presence = Presence::Connected(Box::new(Session::open(tenant, network, &mut self.random)?)),
                }
            }
            self.step(network)?;
        }
        Ok(())
    }

    /// Waits until the broker has read every ack. Publishes and deliveries may still be under way.
    pub fn pause(&mut self, network: &mut impl Network) -> Result<(), Down> {
        self.sessions().for_each(Session::ping);
        while self.sessions().any(|session| session.awaits_ping()) {
            self.step(network)?;
        }
        Ok(())
    }

    pub fn handle_ending<N: Network>(&mut self, ending: Ending, network: &N) {
        let acks_hold_until = match ending {
            Ending::CleanStop => Some(Millis::MAX),
            Ending::Crash if network.disk_failures() > self.earlier_failures => None,
            Ending::Crash => network.now().checked_sub(N::ACK_HOLDS_AFTER_MS),
        };
        for (tenant, presence) in &mut self.tenants {
            if let Presence::Connected(mut session) = std::mem::replace(presence, Presence::AwayUntil(0)) {
                // The last confirms count too. A broker that stops closes the connections.
                let _ = session.react(tenant);
                session.hang_up(tenant);
            }
            for queue in &mut tenant.queues {
                queue.judge_acks(acks_hold_until);
                queue.restarted();
                if ending == Ending::Crash {
                    queue.doubt_deliveries();
                }
            }
        }
    }

    /// A start that is cut short is a crash too.
    pub fn handle_aborted_start(&mut self) {
        self.tenants.iter_mut().flat_map(|(tenant, _)| &mut tenant.queues).for_each(|queue| queue.doubt_deliveries());
    }

    fn step(&mut self, network: &mut impl Network) -> Result<(), Down> {
        network.step()?;
        for (tenant, presence) in &mut self.tenants {
            let Presence::Connected(session) = presence else { continue };
            let Err(reason) = session.react(tenant) else { continue };
            assert!(network.disk_failures() > self.earlier_failures, "the broker refuses for no reason: {reason}");
            let away = Presence::AwayUntil(network.now() + RECONNECT_MS);
            let Presence::Connected(session) = std::mem::replace(presence, away) else { unreachable!() };
            session.hang_up(tenant);
            for queue in &mut tenant.queues {
                queue.judge_acks(None);
                queue.doubt_deliveries();
            }
        }
        Ok(())
    }

    fn sessions(&mut self) -> impl Iterator<Item = &mut Session> {
        self.tenants.iter_mut().filter_map(|(_, presence)| match presence {
            Presence::Connected(session) => Some(&mut **session),
            Presence::AwayUntil(_) => None,
        })
    }
}
