//! The topic exchange: keys are words between dots. In a binding, `*` is one word and `#` any number.
//!
//! The patterns form a trie, and a key walks all the paths that fit it side by side, a word at a
//! time. No node is among the states twice, so many `#` cause no backtracking. A match that
//! takes more than `MATCH_STEPS_MAX` all the same is given up, and finds nothing.

use std::hash::Hash;

use super::Scratch;
use super::destinations::Destinations;
use super::scratch::NodeSet;
use super::trie::{NodeId, Payload, Trie};
use crate::limits::MATCH_STEPS_MAX;

pub struct Topic<D>(Trie<State<D>>);

/// The words of a pattern so far.
struct State<D> {
    destinations: Destinations<D>,
    /// The children under `*` and `#`, to spare looking them up.
    one_word: Option<NodeId>,
    any_words: Option<NodeId>,
}

impl<D> Default for State<D> {
    fn default() -> Self {
        Self { destinations: Destinations::None, one_word: None, any_words: None }
    }
}

impl<D: Copy + Eq + Hash> Payload for State<D> {
    fn is_unused(&self) -> bool {
        self.destinations.is_empty()
    }

    fn forget(&mut self, child: NodeId) {
        self.one_word.take_if(|id| *id == child);
        self.any_words.take_if(|id| *id == child);
    }
}

impl<D: Copy + Eq + Hash> Topic<D> {
    pub fn new() -> Self {
        Self(Trie::new())
    }

    pub fn insert(&mut self, pattern: &str, destination: D) {
        let mut node = NodeId::ROOT;
        for word in pattern_words(pattern) {
            let child = self.0.child_or_insert(node, word);
            match word {
                b"*" => self.0[node].value.one_word = Some(child),
                b"#" => self.0[node].value.any_words = Some(child),
                _ => {}
            }
            node = child;
        }
        self.0[node].value.destinations.insert(destination);
    }

    pub fn remove(&mut self, pattern: &str, destination: D) {
        if let Some(node) = self.0.find(pattern_words(pattern)) {
            self.0[node].value.destinations.remove(destination);
            self.0.prune(node);
        }
    }

    pub fn matches(&self, key: &[u8], scratch: &mut Scratch, found: &mut Vec<D>) {
        let Scratch { nodes: states, next_nodes: next_states, seen, steps, .. } = scratch;
        let steps_max = *steps + MATCH_STEPS_MAX;
        let (mut states, mut next_states) = (states, next_states);
        seen.clear();
        states.clear();
        self.enter(NodeId::ROOT, states, seen);
        for word in words(key) {
            // In a key these are plain words, which only a wildcard can match.
            let is_literal = !matches!(word, b"*" | b"#");
            next_states.clear();
            for &id in states.iter() {
                let node = &self.0[id];
                let State { one_word, any_words, .. } = node.value;
                if node.label() == b"#" {
                    next_states.push(id);
                }
                if let Some(child) = one_word {
                    self.enter(child, next_states, seen);
                }
                let has_literals = node.children() > u32::from(one_word.is_some()) + u32::from(any_words.is_some());
                if has_literals
                    && is_literal
                    && let Some(child) = self.0.child(id, word)
                {
                    self.enter(child, next_states, seen);
                }
            }
            *steps += states.len();
            if next_states.is_empty() || *steps > steps_max {
                return;
            }
            std::mem::swap(&mut states, &mut next_states);
        }
        states.iter().for_each(|&id| self.0[id].value.destinations.append_to(found));
    }

    /// Adds a state, and the `#` after it, which may stand for no words. A `#` remains a state to
    /// the end of the key, so it is added only once.
    #[inline]
    fn enter(&self, id: NodeId, states: &mut Vec<NodeId>, seen: &mut NodeSet) {
        states.push(id);
        if let Some(any_words) = self.0[id].value.any_words
            && seen.insert(any_words)
        {
            states.push(any_words);
        }
    }
}

/// The empty key has no words; in any other, empty words count.
#[inline]
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

/// `#.#` means the same as `#`, and is shortened to it, so that no `#` has a `#` for a child.
fn pattern_words(pattern: &str) -> impl Iterator<Item = &[u8]> {
    let mut previous: &[u8] = &[];
    words(pattern.as_bytes()).filter(move |&word| std::mem::replace(&mut previous, word) != b"#" || word != b"#")
}
