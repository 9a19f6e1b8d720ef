//! Which ties act together: those whose effects meet in some element.

use crate::graph::{Node, Program};
use crate::ops::reads::Mixing;
use crate::reference::exact::can_tie;
use crate::tensor::{movement, shape};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// The number of a tie that an element depends on.
type Tag = u32;
const UNTAGGED: Tag = Tag::MAX;

pub(super) struct Groups {
    /// The tags of the outputs, and of the nodes that can have ties.
    tags: HashMap<usize, Arc<Vec<Tag>>>,
    /// The group of each tag.
    groups: Vec<usize>,
    count: usize,
}

impl Groups {
    /// `elements` has the node, the position and the number of each element of `count` ties, in the order of
    /// their nodes.
    pub fn of(program: &Program, elements: &[(usize, usize, usize)], count: usize) -> Self {
        let mut sets = Sets((0..count as Tag).collect());
        let mut elements = elements.iter().peekable();
        let mut tags = HashMap::new();
        let outputs = program.evaluate(|id, operands: &[&Arc<Vec<Tag>>]| {
            let node = &program.nodes()[id];
            let mut own = sets.spread(program, node, operands);
            while let Some(&(_, flat, tag)) = elements.next_if(|element| element.0 == id) {
                own.resize(shape::count(node.shape()), UNTAGGED);
                own[flat] = sets.join(own[flat], tag as Tag);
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
        let groups = (0..count as Tag).map(number).collect();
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
struct Sets(Vec<Tag>);

impl Sets {
    fn root(&mut self, mut tag: Tag) -> Tag {
        while self.0[tag as usize] != tag {
            let grandparent = self.0[self.0[tag as usize] as usize];
            self.0[tag as usize] = grandparent;
            tag = grandparent;
        }
        tag
    }

    /// The tag of an element that depends on both.
    fn join(&mut self, a: Tag, b: Tag) -> Tag {
        if a == b || a == UNTAGGED || b == UNTAGGED {
            return a.min(b);
        }
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b) as usize] = a.min(b);
        a.min(b)
    }

    /// A node's tags from its operands'. They are empty where no tie arrives.
    fn spread(&mut self, program: &Program, node: &Node, operands: &[&Arc<Vec<Tag>>]) -> Vec<Tag> {
        if operands.iter().all(|tags| tags.is_empty()) {
            return vec![];
        }
        let shape_of = |slot: usize| program.nodes()[node.operands()[slot]].shape();
        let filled = |slot: usize| {
            let mut tags = operands[slot].to_vec();
            tags.resize(shape::count(shape_of(slot)), UNTAGGED);
            tags
        };
        let (operation, to) = (node.op().operation(), node.shape());
        let reads = operation.reads(node.result());
        let mut own = vec![UNTAGGED; shape::count(to)];
        for slot in (0..operands.len()).filter(|&slot| !operands[slot].is_empty()) {
            let (tags, from) = match reads.mixing(slot, shape_of(slot).len()) {
                Mixing::Axes(axes) => self.join_lines(filled(slot), shape_of(slot), axes),
                Mixing::Slices(axis) => {
                    (filled(slot), shape::with_size(&vec![1; to.len()], axis, to[axis]))
                }
                Mixing::Unread => continue,
                Mixing::Moved(apply) => {
                    let all: Vec<_> = (0..operands.len()).map(filled).collect();
                    let all: Vec<_> =
                        (0..all.len()).map(|slot| (&all[slot][..], shape_of(slot))).collect();
                    return apply(&all, to, UNTAGGED);
                }
            };
            let from = if tags.len() == 1 { &[] } else { &from[..] };
            for (own, &tag) in own.iter_mut().zip(&*movement::expand(&tags, from, to)) {
                *own = self.join(*own, tag);
            }
        }
        own
    }

    /// One tag for all the elements along `axes`, and the shape that this leaves.
    fn join_lines(
        &mut self,
        mut tags: Vec<Tag>,
        shape: &[usize],
        axes: Range<usize>,
    ) -> (Vec<Tag>, Vec<usize>) {
        let mut shape = shape.to_vec();
        for axis in axes {
            let lines = movement::to_lines(&tags, &shape, axis);
            let join = |line: &[Tag]| line.iter().fold(UNTAGGED, |a, &b| self.join(a, b));
            tags = lines.chunks(shape[axis]).map(join).collect();
            shape[axis] = 1;
        }
        (tags, shape)
    }
}
