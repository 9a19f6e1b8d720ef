//! Following the sides that a kernel has taken at the jumps that rounding may cross.
//!
//! The graph is run in other ways until one fits the kernel's outputs, which are then held to the budget of
//! that way. Ties whose effects never meet, such as two tokens' choices of an expert, are in different
//! groups and share those runs.

mod groups;
mod misfit;
mod search;

use crate::ops::Ranking;
use crate::reference::exact::{Budgets, ExactEvaluator, Tie, TieId};
use crate::rounding::Estimate;
use crate::{HostTensor, Result};
use groups::TieGroups;
use misfit::{GroupMisfit, ResultElement};
use search::TieSearch;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// The ties of a graph on exact's own way.
#[derive(Clone)]
pub(super) struct Ties {
    groups: Arc<TieGroups>,
    /// The ties of each group.
    members: Arc<[Vec<Tie>]>,
}

impl Ties {
    /// The outputs on exact's own way, and the ties that it meets.
    pub fn find(walk: &ExactEvaluator<'_>) -> Result<(Budgets, Option<Self>)> {
        let (mut met, mut numbers, mut elements) = (vec![], HashMap::new(), vec![]);
        let own = walk.budgets(&mut |tie, flats| {
            let number = *numbers.entry(tie.key).or_insert(met.len());
            met.extend((number == met.len()).then_some(tie));
            elements.extend(flats.map(|flat| (tie.node, flat, number)));
            Some(0)
        })?;
        if met.is_empty() {
            return Ok((own, None));
        }
        let groups = TieGroups::of(walk.program, &elements, met.len());
        let mut members = vec![vec![]; groups.count()];
        for tie in met {
            members[groups.at(tie.node, tie.flat).expect("a tie is in a group")].push(tie);
        }
        Ok((own, Some(Self { groups: Arc::new(groups), members: members.into() })))
    }

    /// The nodes with a choice in a group that has too many ways to try them all.
    pub fn crowded_nodes(&self) -> BTreeSet<usize> {
        let crowded = self.members.iter().filter(|ties| !search::are_few(ties));
        crowded.flatten().filter(|tie| tie.is_choice).map(|tie| tie.node).collect()
    }

    /// Whether some tie is no choice among a line's elements.
    pub fn has_jumps(&self) -> bool {
        self.members.iter().flatten().any(|tie| !tie.is_choice)
    }

    /// Whether no other node has a tie that reaches an output.
    pub fn are_all_in(&self, node: usize, walk: &ExactEvaluator<'_>) -> bool {
        let reaching =
            walk.program.outputs().iter().flat_map(|&output| self.groups.members(output));
        let groups = BTreeSet::from_iter(reaching.map(|(_, group)| group));
        groups.into_iter().flat_map(|group| &self.members[group]).all(|tie| tie.node == node)
    }

    fn run(&self, walk: &ExactEvaluator<'_>, searches: &mut [TieSearch]) -> Result<Budgets> {
        walk.budgets(&mut |tie, _| match self.groups.at(tie.node, tie.flat) {
            Some(group) => searches[group].choose(tie),
            None => Some(0),
        })
    }

    /// The outputs on the way that fits `results` best. `own` are those on exact's.
    ///
    /// Where only some permutations could be tried and none fits, an untried one may. Then the results are not called wrong if they
    /// are `within` what any way could give.
    pub fn follow(
        &self,
        walk: &ExactEvaluator<'_>,
        own: Budgets,
        results: &[HostTensor],
        within: impl Fn(&Budgets) -> bool,
    ) -> Result<Budgets> {
        let values: Vec<Vec<f64>> = results.iter().map(HostTensor::to_f64_vec).collect();
        let misfits = |budgets: &Budgets| {
            let mut misfits = vec![GroupMisfit::default(); self.members.len()];
            for (at, output) in budgets.outputs.iter().enumerate() {
                for (flat, group) in self.groups.members(walk.program.outputs()[at]) {
                    let point = |x: &Estimate| (x.values()[flat], x.deviation(flat));
                    let element = ResultElement {
                        result: values[at][flat],
                        dtype: results[at].dtype(),
                        own: point(&own.outputs[at]),
                    };
                    misfits[group].add(element.misfit(point(output)));
                }
            }
            misfits
        };
        let (mut searches, mut latest) =
            (Vec::from_iter(self.members.iter().map(|ties| TieSearch::new(ties))), misfits(&own));
        for _ in 0..walk.affordable_runs() {
            searches.iter_mut().zip(&latest).for_each(|(search, &misfit)| search.advance(misfit));
            if !searches.iter().any(TieSearch::is_active) {
                break;
            }
            match self.run(walk, &mut searches) {
                Ok(budgets) => latest = misfits(&budgets),
                // An index is out of range in some group, which no kernel's result came from.
                Err(_) => latest.iter_mut().for_each(|misfit| misfit.add(GroupMisfit::HOPELESS)),
            }
        }
        searches.iter_mut().for_each(TieSearch::give_up);
        let (mut without_guesses, mut has_guesses) = (searches.clone(), false);
        for (search, ties) in without_guesses.iter_mut().zip(self.members.iter()) {
            has_guesses |= ties.iter().any(|tie| is_permutation(tie, walk)) && search.drop_guess();
        }
        if has_guesses {
            let mut blurred = self.run(walk, &mut without_guesses)?;
            if within(&blurred) {
                blurred.leeway.is_unexplained = true;
                return Ok(blurred);
            }
        }
        if searches.iter().all(TieSearch::is_unmoved) {
            return Ok(own);
        }
        drop(own);
        self.run(walk, &mut searches)
    }
}

/// Whether a tie is among three or more ranks of an order. Changing one rank at a time may not find their permutation.
fn is_permutation(tie: &Tie, walk: &ExactEvaluator<'_>) -> bool {
    tie.sides > 2 && Ranking::of(walk.program.nodes()[tie.node].op()).is_some()
}
