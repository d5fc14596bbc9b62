//! Slow passwords are checked here, on a few threads of low priority.
//!
//! Each pair of address and user has a line, and the lines take turns, so a flood of wrong passwords
//! delays only itself. A right password is remembered under a keyed MAC, after which no attempt for
//! that user, right or wrong, needs hashing.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use blake2::Blake2sMac256;
use blake2::digest::{KeyInit, Mac};
use subtle::ConstantTimeEq;

use super::host;
use crate::catalog::{Password, User};
use crate::limits::{HASHERS_MAX, LOGIN_GUESSES_MAX};

type Fingerprint = [u8; 32];

/// The right passwords that one thread has seen.
pub(super) struct KnownPasswords {
    key: u128,
    /// Each holds for as long as the user has the stored password beside it.
    by_user: HashMap<Arc<str>, (Password, Fingerprint)>,
}

impl Default for KnownPasswords {
    fn default() -> Self {
        Self { key: host::random(), by_user: HashMap::new() }
    }
}

impl KnownPasswords {
    pub fn verdict(&self, user: &User, password: &[u8]) -> Option<bool> {
        let (_, right) = self.by_user.get(&user.name).filter(|(stored, _)| *stored == user.password)?;
        Some(right.ct_eq(&self.fingerprint(password)).into())
    }

    pub fn remember(&mut self, user: &User, password: &[u8]) {
        self.by_user.insert(user.name.clone(), (user.password.clone(), self.fingerprint(password)));
    }

    fn fingerprint(&self, password: &[u8]) -> Fingerprint {
        let mac = Blake2sMac256::new_from_slice(&self.key.to_le_bytes()).expect("the key is short enough");
        mac.chain_update(password).finalize().into_bytes().into()
    }
}

type Tell = Box<dyn FnOnce(bool) + Send>;
type Line = (IpAddr, Arc<str>);

/// One password, and all who have tried it while it waited.
struct Guess {
    user: Arc<User>,
    password: Vec<u8>,
    waiting: Vec<Tell>,
}

#[derive(Default)]
struct State {
    known: KnownPasswords,
    lines: HashMap<Line, VecDeque<Guess>>,
    turns: VecDeque<Line>,
    new_passwords: VecDeque<Box<dyn FnOnce() + Send>>,
    hashers: usize,
}

#[derive(Default)]
pub(super) struct Authenticator {
    state: Mutex<State>,
    has_work: Condvar,
}

impl Authenticator {
    /// `tell` may be called at once, or from another thread.
    pub fn check(
        self: &Arc<Self>,
        user: Arc<User>,
        password: Vec<u8>,
        address: IpAddr,
        tell: impl FnOnce(bool) + Send + 'static,
    ) {
        let mut guard = self.lock();
        let state = &mut *guard;
        if let Some(verdict) = state.known.verdict(&user, &password) {
            return tell(verdict);
        }
        let line = state.lines.entry((address, user.name.clone())).or_insert_with_key(|line| {
            state.turns.push_back(line.clone());
            VecDeque::new()
        });
        let is_same = |guess: &&mut Guess| Arc::ptr_eq(&guess.user, &user) && guess.password.ct_eq(&password).into();
        if let Some(guess) = line.iter_mut().find(is_same) {
            guess.waiting.push(Box::new(tell));
        } else if line.len() < LOGIN_GUESSES_MAX {
            line.push_back(Guess { user, password, waiting: vec![Box::new(tell)] });
        } else {
            tell(false);
        }
        self.wake_hasher(state);
    }

    pub fn hash(self: &Arc<Self>, password: Vec<u8>, tell: impl FnOnce(Password) + Send + 'static) {
        let mut state = self.lock();
        state.new_passwords.push_back(Box::new(move || tell(Password::hash(&password, host::random().to_le_bytes()))));
        self.wake_hasher(&mut state);
    }

    fn wake_hasher(self: &Arc<Self>, state: &mut State) {
        if state.hashers < HASHERS_MAX {
            state.hashers += 1;
            let authenticator = self.clone();
            host::spawn_unpinned("hasher".to_owned(), move || authenticator.work());
        }
        self.has_work.notify_one();
    }

    fn work(&self) {
        // On Linux this is the thread's own niceness. Without it logins would only be greedier.
        _ = rustix::process::nice(10);
        loop {
            let idle = |state: &mut State| state.turns.is_empty() && state.new_passwords.is_empty();
            let mut state = self.has_work.wait_while(self.lock(), idle).expect("a panic aborts");
            if let Some(hash) = state.new_passwords.pop_front() {
                drop(state);
                hash();
            } else if let Some(Guess { user, password, waiting }) = state.next_guess() {
                let known = state.known.verdict(&user, &password);
                drop(state);
                let is_right = known.unwrap_or_else(|| user.password.matches(&password));
                if is_right {
                    self.lock().known.remember(&user, &password);
                }
                waiting.into_iter().for_each(|tell| tell(is_right));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }
}

impl State {
    fn next_guess(&mut self) -> Option<Guess> {
        let key = self.turns.pop_front()?;
        let line = self.lines.get_mut(&key)?;
        let guess = line.pop_front();
        if line.is_empty() {
            self.lines.remove(&key);
        } else {
            self.turns.push_back(key);
        }
        guess
    }
}
