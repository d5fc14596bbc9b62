//! Plays a script to two brokers in lockstep, and decides whether they differ.
//!
//! A broker goes on working after it has answered, so a difference counts only if it lasts. Even
//! then it may come from a race with two right outcomes; it is reported only if, in several slow
//! replays, the reference always does the same and the subject never does that.

use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use lapin::uri::AMQPUri;

use crate::generator;
use crate::outcome::Outcome;
use crate::player::Player;
use crate::script::Step;

const ROLES: [&str; 2] = ["reference", "subject"];
const SLOW_REPLAYS: usize = 4;

#[derive(Clone, Copy)]
struct Pace {
    /// How long a broker must stay quiet before a step is over.
    quiet: Duration,
    /// How long a difference must last.
    patience: Duration,
}

const BRISK: Pace = Pace { quiet: Duration::from_millis(1), patience: Duration::from_millis(100) };
const SLOW: Pace = Pace { quiet: Duration::from_millis(15), patience: Duration::from_millis(1000) };

pub struct Trial<'a> {
    pub reference: &'a AMQPUri,
    pub subject: &'a AMQPUri,
    pub seed: u64,
}

pub enum Finding {
    Same,
    /// They differed once, but not every time.
    Unsteady(Mismatch),
    Different(Mismatch),
}

/// A script at whose last step the brokers differ.
pub struct Mismatch {
    script: Vec<Step>,
    /// The reference's outcome of each step.
    expected: Vec<Outcome>,
    /// The subject's outcome of the last step.
    got: Outcome,
}

impl Trial<'_> {
    /// Panics if a broker hangs, goes away or breaks the protocol.
    pub fn run(&self) -> Finding {
        let script = &generator::script(self.seed);
        let Some(first) = self.play(script, BRISK) else { return Finding::Same };
        let Some(slow) = self.play(script, SLOW) else { return Finding::Unsteady(first) };
        let short = self.shrink(slow.script.clone());
        // Shrinking may stray from a true difference into a race.
        for script in [&short, &slow.script] {
            if let Some(mismatch) = self.confirm(script) {
                return Finding::Different(mismatch);
            }
        }
        Finding::Unsteady(slow)
    }

    fn confirm(&self, script: &[Step]) -> Option<Mismatch> {
        let first = self.play(script, SLOW)?;
        for _ in 1..SLOW_REPLAYS {
            if self.play(script, SLOW).is_none_or(|again| again.expected != first.expected) {
                return None;
            }
        }
        Some(first)
    }

    /// Leaves out ever smaller runs of steps, for as long as the brokers still differ.
    fn shrink(&self, mut script: Vec<Step>) -> Vec<Step> {
        let mut run = script.len();
        loop {
            run = run.div_ceil(2);
            let length_before = script.len();
            let mut end = script.len() - 1;
            while end > 0 {
                let start = end.saturating_sub(run);
                if let Some(mismatch) = self.play(&[&script[..start], &script[end..]].concat(), BRISK) {
                    script = mismatch.script;
                }
                end = start.min(script.len() - 1);
            }
            if run == 1 && script.len() == length_before {
                return script;
            }
        }
    }

    /// The clients give up after a time that they count for each thread, so each play gets its own.
    fn play(&self, script: &[Step], pace: Pace) -> Option<Mismatch> {
        thread::scope(|scope| scope.spawn(|| self.play_here(script, pace)).join())
            .unwrap_or_else(|it| resume_unwind(it))
    }

    fn play_here(&self, script: &[Step], pace: Pace) -> Option<Mismatch> {
        // Names decide shards, so the subject's are the same in every replay.
        let mut players = [Player::new(self.reference, fastrand::u64(..)), Player::new(self.subject, self.seed)];
        let mut log = Log { script, expected: Vec::new() };
        let end = script.iter().position(|step| {
            let agree = play_step(&mut players, step, pace);
            log.expected.push(players[0].outcome.clone());
            !agree
        });
        let got = players[1].outcome.clone();
        players.into_iter().for_each(Player::clean_up);
        Some(Mismatch { script: script[..=end?].to_vec(), expected: log.expected.clone(), got })
    }
}

/// Shows how far a play had got when a broker made it panic.
struct Log<'a> {
    script: &'a [Step],
    expected: Vec<Outcome>,
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let step = self.script.get(self.expected.len()).map_or("  cleaning up".into(), |step| format!("  {step}"));
            println!("at the last of these steps:\n{}{step}", listing(self.script, &self.expected));
        }
    }
}

/// Whether the brokers came to agree.
fn play_step(players: &mut [Player<'_>; 2], step: &Step, pace: Pace) -> bool {
    on_both(players, |player| player.play(step));
    let deadline = Instant::now() + pace.patience;
    loop {
        let is_last_look = Instant::now() > deadline;
        on_both(players, |player| player.settle(pace.quiet));
        let agree = players[0].outcome == players[1].outcome;
        if agree || is_last_look {
            return agree;
        }
    }
}

fn on_both(players: &mut [Player<'_>; 2], act: impl Fn(&mut Player<'_>)) {
    for (role, player) in ROLES.into_iter().zip(players) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| act(player))) {
            println!("the {role} failed");
            resume_unwind(panic);
        }
    }
}

/// The steps that have an outcome, each with what was heard.
fn listing(script: &[Step], outcomes: &[Outcome]) -> String {
    let mut text = String::new();
    for (step, outcome) in script.iter().zip(outcomes) {
        writeln!(text, "  {step}").unwrap();
        outcome.heard_lines().for_each(|line| writeln!(text, "      {line}").unwrap());
    }
    text
}

impl Mismatch {
    /// The step at which the brokers differ, and both outcomes with their differences marked.
    pub fn last_step(&self) -> String {
        let mut text = format!("  {}\n", self.script.last().unwrap());
        let expected = self.expected.last().unwrap();
        for (role, (outcome, other)) in ROLES.into_iter().zip([(expected, &self.got), (&self.got, expected)]) {
            writeln!(text, "    the {role}:").unwrap();
            for line in outcome.lines() {
                let mark = if other.lines().any(|it| it == line) { ' ' } else { '*' };
                writeln!(text, "    {mark} {line}").unwrap();
            }
        }
        text
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", listing(&self.script, &self.expected[..self.script.len() - 1]), self.last_step())
    }
}
