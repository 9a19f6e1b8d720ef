//! Partitions ties (values so near a discontinuity that rounding may go either way) into groups.
//!
//! Two ties are in the same group if some element depends on both. Groups are independent of each
//! other, so one run of the graph can try a different choice of branches in every group.

use crate::graph::Program;
use crate::graph::labels::{self, ElementLabel, UNLABELLED};
use crate::reference::exact::can_tie;
use crate::tensor::shape;
use std::collections::HashMap;
use std::sync::Arc;

/// Labels an element with the index of a tie (a value near a discontinuity) that it depends on.
type TieTag = ElementLabel;

/// The groups of ties (values near a discontinuity), and which group each element depends on. Two
/// ties are in one group if some element depends on both.
pub(super) struct TieGroups {
    /// By node, the index of a tie that each element depends on. Kept only for outputs and for
    /// nodes that can have ties.
    tags: HashMap<usize, Arc<Vec<TieTag>>>,
    /// The group of each tie, by the tie's index.
    groups: Vec<usize>,
    /// The number of groups.
    pub count: usize,
}

impl TieGroups {
    /// Groups `count` ties by following which elements of the graph depend on each. `elements`
    /// lists each tied element as `(node, position, tie number)`, sorted by node.
    pub fn new(program: &Program, elements: &[(usize, usize, usize)], count: usize) -> Self {
        let mut sets = DisjointSets((0..count as TieTag).collect());
        let mut elements = elements.iter().peekable();
        let mut tags = HashMap::new();
        let outputs = program.evaluate(|id, operands: &[&Arc<Vec<TieTag>>]| {
            let node = &program.nodes()[id];
            let operands: Vec<&[TieTag]> = operands.iter().map(|tags| &tags[..]).collect();
            let mut join = |a, b| sets.join(a, b);
            let mut node_tags = labels::propagate(program, node, &operands, &mut join);
            while let Some(&(_, flat, tag)) = elements.next_if(|element| element.0 == id) {
                node_tags.resize(shape::count(node.shape()), UNLABELLED);
                node_tags[flat] = labels::joined(node_tags[flat], tag as TieTag, &mut join);
            }
            let node_tags = Arc::new(node_tags);
            if can_tie(node) {
                tags.insert(id, Arc::clone(&node_tags));
            }
            Ok(node_tags)
        });
        tags.extend(program.outputs().iter().copied().zip(outputs.expect("no step fails")));

        let mut numbers = HashMap::new();
        let number = |tag| {
            let next = numbers.len();
            *numbers.entry(sets.root(tag)).or_insert(next)
        };
        let groups = (0..count as TieTag).map(number).collect();
        Self { tags, groups, count: numbers.len() }
    }

    /// The group of ties that element `flat` of `node` depends on, if any.
    pub fn group_of(&self, node: usize, flat: usize) -> Option<usize> {
        self.groups.get(*self.tags.get(&node)?.get(flat)? as usize).copied()
    }

    /// The position and the group of each element of output node `node` that depends on a tie.
    pub fn members(&self, node: usize) -> impl Iterator<Item = (usize, usize)> {
        let tags = self.tags[&node].iter().enumerate();
        tags.filter_map(|(flat, &tag)| Some((flat, *self.groups.get(tag as usize)?)))
    }
}

/// A union-find structure over the indices of ties. Each entry is the parent of that index.
struct DisjointSets(Vec<TieTag>);

impl DisjointSets {
    fn root(&mut self, mut tag: TieTag) -> TieTag {
        while self.0[tag as usize] != tag {
            let grandparent = self.0[self.0[tag as usize] as usize];
            self.0[tag as usize] = grandparent;
            tag = grandparent;
        }
        tag
    }

    /// Merges the sets of `a` and `b`, and returns the root of the merged set.
    fn join(&mut self, a: TieTag, b: TieTag) -> TieTag {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b) as usize] = a.min(b);
        a.min(b)
    }
}
