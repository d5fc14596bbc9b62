//! What clients can know of a definition, such as a queue or a binding, while they race to change it.

/// The number of an event at a client. Ticks order all events, also those within one millisecond.
pub type Tick = usize;

/// The tick of what has not happened.
pub const NEVER: Tick = Tick::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    No,
    InDoubt,
    Yes,
}

impl From<bool> for Known {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// A request to make the fact true or false. If it takes effect at all, it does so between its ticks.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub value: bool,
    pub began: Tick,
    pub ended: Tick,
    pub succeeded: bool,
}

#[derive(Debug)]
pub struct Fact {
    /// In the order of their beginnings.
    pub attempts: Vec<Attempt>,
    /// The broker may make it false unasked.
    is_fickle: bool,
}

impl Fact {
    pub fn new(is_fickle: bool) -> Self {
        Self { attempts: vec![Attempt { value: false, began: 0, ended: 0, succeeded: true }], is_fickle }
    }

    pub fn begin(&mut self, value: bool, now: Tick) {
        self.attempts.push(Attempt { value, began: now, ended: NEVER, succeeded: false });
    }

    pub fn end(&mut self, began: Tick, now: Tick, succeeded: bool) {
        if let Ok(at) = self.attempts.binary_search_by_key(&began, |attempt| attempt.began) {
            (self.attempts[at].ended, self.attempts[at].succeeded) = (now, succeeded);
        }
    }

    /// What has held all the time between two ticks.
    pub fn over(&self, from: Tick, to: Tick) -> Known {
        let last = self.attempts.iter().rfind(|it| it.succeeded && it.ended <= from).expect("the first is at 0");
        let is_contested =
            self.attempts.iter().any(|it| it.value != last.value && it.ended > last.began && it.began < to);
        if is_contested || (last.value && self.is_fickle) { Known::InDoubt } else { last.value.into() }
    }

    pub fn since(&self, from: Tick) -> Known {
        self.over(from, NEVER)
    }

    /// A guess, for choosing what to do next. It is in doubt while the last attempt is under way.
    pub fn seems(&self) -> Known {
        match self.attempts[self.attempts.len() - 1] {
            Attempt { ended: NEVER, .. } => Known::InDoubt,
            Attempt { value, succeeded, .. } => (value && succeeded).into(),
        }
    }
}
