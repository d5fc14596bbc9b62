//! A tree whose edges are labelled with bytes.
//!
//! The nodes lie in one arena and the edges in one hash table, so a step is one look-up however
//! many children a node has, and nothing recurses, not even `drop`. A node keeps its id until it is
//! pruned. A tree with only its root owns no memory.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use ahash::RandomState;
use slab::Slab;
use smallvec::SmallVec;

use super::split_table::SplitTable;

/// A node and its edge, with the slack of the collections that hold them.
pub const NODE_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    pub const ROOT: Self = Self(u32::MAX);

    /// A small number, unique among the nodes below the root.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The id as a label, for use in another tree.
    #[inline]
    pub fn to_label(self) -> [u8; 4] {
        self.0.to_ne_bytes()
    }
}

pub struct Node<T> {
    pub value: T,
    children: u32,
    parent: NodeId,
    label: SmallVec<[u8; 16]>,
}

impl<T: Default> Node<T> {
    fn new(parent: NodeId, label: &[u8]) -> Self {
        Self { value: T::default(), children: 0, parent, label: SmallVec::from_slice(label) }
    }

    #[inline]
    pub fn children(&self) -> u32 {
        self.children
    }

    #[inline]
    pub fn label(&self) -> &[u8] {
        &self.label
    }
}

/// What a node holds.
pub trait Payload: Default {
    /// Whether the node may go once it has no children.
    fn is_unused(&self) -> bool;

    /// Called when a child has been pruned.
    fn forget(&mut self, _child: NodeId) {}
}

pub struct Trie<T> {
    root: Node<T>,
    nodes: Slab<Node<T>>,
    /// Every node of `nodes`, hashed by its parent and label.
    edges: SplitTable<NodeId>,
    hasher: RandomState,
}

impl<T: Payload> Trie<T> {
    pub fn new() -> Self {
        let root = Node::new(NodeId::ROOT, &[]);
        Self { root, nodes: Slab::new(), edges: SplitTable::new(), hasher: RandomState::new() }
    }

    #[inline]
    pub fn child(&self, parent: NodeId, label: &[u8]) -> Option<NodeId> {
        let is_wanted = |id: &NodeId| {
            let node = &self.nodes[id.index()];
            node.parent == parent && *node.label == *label
        };
        self.edges.find(hash_edge(&self.hasher, parent, label), is_wanted).copied()
    }

    /// The node at the end of `path`, from the root.
    pub fn find(&self, path: impl IntoIterator<Item: AsRef<[u8]>>) -> Option<NodeId> {
        path.into_iter().try_fold(NodeId::ROOT, |node, label| self.child(node, label.as_ref()))
    }

    pub fn find_or_insert(&mut self, path: impl IntoIterator<Item: AsRef<[u8]>>) -> NodeId {
        path.into_iter().fold(NodeId::ROOT, |node, label| self.child_or_insert(node, label.as_ref()))
    }

    pub fn child_or_insert(&mut self, parent: NodeId, label: &[u8]) -> NodeId {
        self.child(parent, label).unwrap_or_else(|| {
            let index = self.nodes.insert(Node::new(parent, label));
            let id = NodeId(index.try_into().expect("memory runs out before node ids do"));
            self[parent].children += 1;
            self.edges.insert(id, hash_node(&self.hasher, &self.nodes));
            id
        })
    }

    /// Removes a node if nothing needs it, and then likewise its ancestors.
    pub fn prune(&mut self, mut id: NodeId) {
        while id != NodeId::ROOT && self[id].children == 0 && self[id].value.is_unused() {
            let Node { parent, label, .. } = self.nodes.remove(id.index());
            let hash = hash_edge(&self.hasher, parent, &label);
            self.edges.remove(hash, |&other| other == id, hash_node(&self.hasher, &self.nodes));
            self[parent].children -= 1;
            self[parent].value.forget(id);
            id = parent;
        }
        if self.nodes.is_empty() {
            self.nodes = Slab::new();
        }
    }
}

#[inline]
fn hash_edge(keys: &RandomState, parent: NodeId, label: &[u8]) -> u64 {
    let mut hasher = keys.build_hasher();
    hasher.write_u32(parent.0);
    hasher.write(label);
    hasher.finish()
}

fn hash_node<T>(keys: &RandomState, nodes: &Slab<Node<T>>) -> impl Fn(&NodeId) -> u64 {
    |id| hash_edge(keys, nodes[id.index()].parent, &nodes[id.index()].label)
}

impl<T> Index<NodeId> for Trie<T> {
    type Output = Node<T>;

    #[inline]
    fn index(&self, id: NodeId) -> &Node<T> {
        if id == NodeId::ROOT { &self.root } else { &self.nodes[id.index()] }
    }
}

impl<T> IndexMut<NodeId> for Trie<T> {
    fn index_mut(&mut self, id: NodeId) -> &mut Node<T> {
        if id == NodeId::ROOT { &mut self.root } else { &mut self.nodes[id.index()] }
    }
}
