//! The facts that atomic writes have attached to one address.
//!
//! In a chain of flags, each block passes on what it knows about all blocks before it. Copies would
//! take memory that is quadratic in the length of the chain, so the sets share their equal parts.

use super::Fact;
use std::sync::Arc;

/// A set of facts, as an immutable tree over the digits of their blocks' numbers.
#[derive(Clone, Default)]
pub struct Published(Option<Arc<Node>>);

enum Node {
    Branch([Published; RADIX]),
    /// The facts about one block, none of which implies another.
    Leaf(Vec<Fact>),
}

const RADIX: usize = 16;

/// The digits of a block's number, from the least significant.
fn digits(block: u32) -> impl DoubleEndedIterator<Item = usize> {
    (0..u32::BITS / RADIX.ilog2()).map(move |at| (block >> (at * RADIX.ilog2())) as usize % RADIX)
}

impl Published {
    pub fn add(&mut self, fact: Fact) {
        if fact.follows_from(self.about(fact.block)) {
            return;
        }
        let wrap = |below, digit: usize| {
            let mut children = <[Self; RADIX]>::default();
            children[digit] = below;
            Self::from(Node::Branch(children))
        };
        self.join(&digits(fact.block).fold(Node::Leaf(vec![fact]).into(), wrap));
    }

    /// Adds the facts of `other`. A part of either tree is reused if it has all facts of the result.
    pub fn join(&mut self, other: &Self) {
        let (Some(a), Some(b)) = (&self.0, &other.0) else {
            self.0 = self.0.take().or_else(|| other.0.clone());
            return;
        };
        if Arc::ptr_eq(a, b) {
            return;
        }
        let joined = a.joined(b);
        // Always choosing the same one of two equal nodes lets later joins skip them.
        let reused = [a, b].into_iter().filter(|old| old.has_all_of(&joined));
        *self = Self(Some(
            reused.min_by_key(|old| Arc::as_ptr(old)).map_or_else(|| joined.into(), Arc::clone),
        ));
    }

    pub fn about(&self, block: u32) -> &[Fact] {
        match self.0.as_deref().and_then(|root| digits(block).rev().try_fold(root, Node::child)) {
            Some(Node::Leaf(facts)) => facts,
            _ => &[],
        }
    }

    /// True if both are the very same tree.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl From<Node> for Published {
    fn from(node: Node) -> Self {
        Self(Some(node.into()))
    }
}

impl Node {
    fn child(&self, digit: usize) -> Option<&Self> {
        match self {
            Self::Branch(children) => children[digit].0.as_deref(),
            Self::Leaf(_) => None,
        }
    }

    fn joined(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Branch(a), Self::Branch(b)) => {
                let mut children = a.clone();
                children.iter_mut().zip(b).for_each(|(a, b)| a.join(b));
                Self::Branch(children)
            }
            (Self::Leaf(a), Self::Leaf(b)) => {
                let new = Vec::from_iter(b.iter().filter(|fact| !fact.follows_from(a)).copied());
                let kept = a.iter().filter(|fact| !fact.follows_from(&new));
                Self::Leaf(kept.chain(&new).copied().collect())
            }
            _ => unreachable!("all leaves are at one depth"),
        }
    }

    fn has_all_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Branch(a), Self::Branch(b)) => a.iter().zip(b).all(|(a, b)| a.is_same(b)),
            (Self::Leaf(a), Self::Leaf(b)) => b.iter().all(|fact| fact.follows_from(a)),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::ALL;
    use crate::races::Agent;
    use std::collections::HashSet;

    fn nodes(set: &Published, seen: &mut HashSet<*const Node>) {
        if let Some(node) = set.0.as_ref().filter(|node| seen.insert(Arc::as_ptr(node)))
            && let Node::Branch(children) = &**node
        {
            children.iter().for_each(|child| nodes(child, seen));
        }
    }

    #[test]
    fn a_chain_of_flags_takes_linear_memory() {
        const BLOCKS: u32 = 5000;
        let mut flags: Vec<Published> = vec![];
        for block in 0..BLOCKS {
            let mut flag = Published::default();
            flag.add(Fact { block, agent: Agent::threads(0), lanes: ALL, time: 1, fence: None });
            flags.iter().rev().take(3).for_each(|earlier| flag.join(earlier));
            flags.push(flag);
        }
        let known = |flag: &Published| (0..BLOCKS).filter(|&at| flag.about(at).len() == 1).count();
        assert_eq!([0, 77, 4999].map(|at| known(&flags[at])), [1, 78, 5000]);
        let mut seen = HashSet::new();
        flags.iter().for_each(|flag| nodes(flag, &mut seen));
        assert!(seen.len() <= 9 * BLOCKS as usize, "{} nodes", seen.len());
    }
}
