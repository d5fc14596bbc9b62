//! Working memory for matching, kept from one message to the next.

use super::trie::NodeId;

/// Buffers that any number of matchers can share. They carry no meaning between matches.
#[derive(Default)]
pub struct Scratch {
    pub(super) nodes: Vec<NodeId>,
    pub(super) next_nodes: Vec<NodeId>,
    pub(super) branches: Vec<(NodeId, usize)>,
    pub(super) seen: NodeSet,
    pub(super) bytes: Vec<u8>,
    /// The look-ups that topic and headers matches have made since this was last reset.
    pub steps: usize,
}

/// A set of nodes that is cleared in O(1): a node is in it if it bears the current round.
#[derive(Default)]
pub(super) struct NodeSet {
    rounds: Vec<u64>,
    round: u64,
}

impl NodeSet {
    /// Must also precede the first use.
    #[inline]
    pub fn clear(&mut self) {
        self.round += 1;
    }

    /// Returns whether the node is new to the set.
    #[inline]
    pub fn insert(&mut self, node: NodeId) -> bool {
        if node.index() >= self.rounds.len() {
            self.rounds.resize(node.index() + 1, 0);
        }
        std::mem::replace(&mut self.rounds[node.index()], self.round) != self.round
    }
}
