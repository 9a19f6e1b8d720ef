//! Which ties act together: those whose effects meet in some element.

use crate::graph::Program;
use crate::graph::labels::{self, ElementLabel, UNLABELLED};
use crate::reference::exact::can_tie;
use crate::tensor::shape;
use std::collections::HashMap;
use std::sync::Arc;

/// The number of a tie that an element depends on.
type TieTag = ElementLabel;

pub(super) struct TieGroups {
    /// The tags of the outputs, and of the nodes that can have ties.
    tags: HashMap<usize, Arc<Vec<TieTag>>>,
    /// The group of each tag.
    groups: Vec<usize>,
    count: usize,
}

impl TieGroups {
    /// `elements` has the node, the position and the number of each element of `count` ties, in the order of
    /// their nodes.
    pub fn of(program: &Program, elements: &[(usize, usize, usize)], count: usize) -> Self {
        let mut sets = DisjointSets((0..count as TieTag).collect());
        let mut elements = elements.iter().peekable();
        let mut tags = HashMap::new();
        let outputs = program.evaluate(|id, operands: &[&Arc<Vec<TieTag>>]| {
            let node = &program.nodes()[id];
            let operands: Vec<&[TieTag]> = operands.iter().map(|tags| &tags[..]).collect();
            let mut own = labels::spread(program, node, &operands, &mut |a, b| sets.join(a, b));
            while let Some(&(_, flat, tag)) = elements.next_if(|element| element.0 == id) {
                own.resize(shape::count(node.shape()), UNLABELLED);
                own[flat] = labels::joined(own[flat], tag as TieTag, &mut |a, b| sets.join(a, b));
            }
            let own = Arc::new(own);
            if can_tie(node) {
                tags.insert(id, Arc::clone(&own));
            }
            Ok(own)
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

    pub fn count(&self) -> usize {
        self.count
    }

    /// The group that an element depends on.
    pub fn at(&self, node: usize, flat: usize) -> Option<usize> {
        self.groups.get(*self.tags.get(&node)?.get(flat)? as usize).copied()
    }

    /// The position and the group of each of an output's elements that depends on one.
    pub fn members(&self, node: usize) -> impl Iterator<Item = (usize, usize)> {
        let tags = self.tags[&node].iter().enumerate();
        tags.filter_map(|(flat, &tag)| Some((flat, *self.groups.get(tag as usize)?)))
    }
}

/// Disjoint sets of tags, each as a tree of parents.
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

    /// The tag of an element that depends on both.
    fn join(&mut self, a: TieTag, b: TieTag) -> TieTag {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b) as usize] = a.min(b);
        a.min(b)
    }
}
