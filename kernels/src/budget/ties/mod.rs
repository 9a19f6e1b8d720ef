//! Following each side of the jumps that rounding may cross.
//!
//! The graph is run once for each way in which its ties may fall. Ties whose effects never meet, such
//! as two tokens' choices of an expert, are in different groups and share those runs.

mod groups;

use super::estimate::{Alternative, Estimate};
use crate::Result;
use crate::graph::Program;
use groups::Groups;

/// The most ways that one group is followed in. Beyond that its jumps count as errors of their size,
/// which is also what many of them, as in a sum of rounded values, amount to.
const MAX_WAYS: usize = 16;

/// Given a node and the sides of one of its elements, exact's own first: the side to take, if any.
pub(super) type Choose<'a> = dyn FnMut(usize, &[Alternative]) -> Option<usize> + 'a;

/// An element near a jump.
#[derive(Clone, Copy)]
struct Tie {
    node: usize,
    flat: usize,
    sides: usize,
}

/// The search through one group's ties, depth first: a later tie may exist on only one side of an
/// earlier one.
#[derive(Clone, Default)]
struct Search {
    /// For each tie that a run meets, the side to take and the number of sides.
    path: Vec<(usize, usize)>,
    /// How many of them the present run has met.
    met: usize,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Searching,
    Finished,
    TooMany,
}

impl Search {
    fn choose(&mut self, sides: usize) -> Option<usize> {
        match self.state {
            State::TooMany => None,
            State::Finished => Some(0),
            State::Searching => {
                if self.met == self.path.len() {
                    self.path.push((0, sides));
                }
                self.met += 1;
                Some(self.path[self.met - 1].0.min(sides - 1))
            }
        }
    }

    /// Moves on to the next way, after `runs` of them.
    fn advance(&mut self, runs: usize) {
        if self.state != State::Searching {
            return;
        }
        let ways = self.path.iter().fold(1usize, |ways, tie| ways.saturating_mul(tie.1));
        while self.path.pop_if(|(side, sides)| *side + 1 >= *sides).is_some() {}
        self.met = 0;
        match self.path.last_mut() {
            None => self.state = State::Finished,
            Some(_) if ways > MAX_WAYS || runs == MAX_WAYS => self.state = State::TooMany,
            Some((side, _)) => *side += 1,
        }
    }
}

/// The outputs that `run` gives on exact's own sides, with the other ways as their alternatives.
pub(super) fn explore(
    program: &Program,
    run: impl Fn(&mut Choose<'_>) -> Result<Vec<Estimate>>,
) -> Result<Vec<Estimate>> {
    let mut ties = vec![];
    let mut outputs = run(&mut |node, sides| {
        ties.push(Tie { node, flat: sides[0].flat, sides: sides.len() });
        Some(0)
    })?;
    if ties.is_empty() {
        return Ok(outputs);
    }
    let groups = Groups::of(program, &ties);
    let mut searches = vec![Search::default(); groups.count()];
    for tie in ties {
        searches[groups.at(tie.node, tie.flat).expect("a tie is in a group")].choose(tie.sides);
    }
    let search = |searches: &mut [Search]| {
        run(&mut |node, sides| match groups.at(node, sides[0].flat) {
            Some(group) => searches[group].choose(sides.len()),
            None => Some(0),
        })
    };

    let mut found = vec![vec![]; outputs.len()];
    let note = |found: &mut [Vec<Alternative>], outputs: &[Estimate], searches: &[Search], side| {
        for ((found, output), &node) in found.iter_mut().zip(outputs).zip(program.outputs()) {
            let is_news = |&(_, group): &(usize, usize)| searches[group].state == State::Searching;
            found.extend(groups.members(node).filter(is_news).map(|(flat, tie)| Alternative {
                tie,
                side,
                flat,
                value: output.value[flat],
                deviation: output.deviation(flat),
            }));
        }
    };
    for runs in 1.. {
        searches.iter_mut().for_each(|search| search.advance(runs));
        if searches.iter().all(|search| search.state != State::Searching) {
            break;
        }
        if runs == 1 {
            note(&mut found, &outputs, &searches, 0);
        }
        // An index that is out of range on one side is no result of a sound kernel.
        if let Ok(other) = search(&mut searches) {
            note(&mut found, &other, &searches, runs);
        }
    }

    if searches.iter().any(|search| search.state == State::TooMany) {
        outputs = search(&mut searches)?;
    }
    for (output, mut found) in outputs.iter_mut().zip(found) {
        found.retain(|side| searches[side.tie].state == State::Finished);
        found.sort_by_key(|side| side.tie);
        output.alternatives.iter_mut().for_each(|side| side.tie += groups.count());
        output.alternatives.splice(..0, found);
    }
    Ok(outputs)
}
