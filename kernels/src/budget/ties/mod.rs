//! Finds the branch that a kernel took at each tie. A tie is a value so near a discontinuity that
//! rounding may go either way.
//!
//! The f64 reference is rerun with other branches until one run fits the kernel's outputs, which
//! are then judged by the budget of that run. Ties that never affect the same element, such as two
//! tokens' choices of an expert, are in different groups, and each run tries all groups at once.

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

/// The ties that occur in the baseline run, which resolves every tie as the f64 reference does.
#[derive(Clone)]
pub(super) struct Ties {
    groups: Arc<TieGroups>,
    /// The ties of each group.
    members: Arc<[Vec<Tie>]>,
}

impl Ties {
    /// Makes the baseline run. Returns its budgets, and its ties if there are any.
    pub fn find(walk: &ExactEvaluator<'_>) -> Result<(Budgets, Option<Self>)> {
        let (mut ties, mut numbers, mut elements) = (vec![], HashMap::new(), vec![]);
        let baseline = walk.budgets(&mut |tie, flats| {
            let number = *numbers.entry(tie.key).or_insert(ties.len());
            ties.extend((number == ties.len()).then_some(tie));
            elements.extend(flats.map(|flat| (tie.node, flat, number)));
            Some(0)
        })?;
        if ties.is_empty() {
            return Ok((baseline, None));
        }
        let groups = TieGroups::new(walk.program, &elements, ties.len());
        let mut members = vec![vec![]; groups.count()];
        for tie in ties {
            members[groups.group_of(tie.node, tie.flat).expect("a tie is in a group")].push(tie);
        }
        Ok((baseline, Some(Self { groups: Arc::new(groups), members: members.into() })))
    }

    /// The nodes with a tied selection (an argmax or a rank of a sort) in a group that has too many
    /// combinations of branches to try them all.
    pub fn crowded_nodes(&self) -> BTreeSet<usize> {
        let crowded = self.members.iter().filter(|ties| !search::are_few(ties));
        crowded.flatten().filter(|tie| tie.is_choice).map(|tie| tie.node).collect()
    }

    /// True if some tie is at a threshold, as in a comparison or `floor`, and not in a selection.
    pub fn has_threshold_ties(&self) -> bool {
        self.members.iter().flatten().any(|tie| !tie.is_choice)
    }

    /// True if every tie that affects an output is in `node`.
    pub fn are_all_in(&self, node: usize, walk: &ExactEvaluator<'_>) -> bool {
        let reaching =
            walk.program.outputs().iter().flat_map(|&output| self.groups.members(output));
        let groups = BTreeSet::from_iter(reaching.map(|(_, group)| group));
        groups.into_iter().flat_map(|group| &self.members[group]).all(|tie| tie.node == node)
    }

    /// Runs the graph with the branches that each group's search proposes.
    fn run(&self, walk: &ExactEvaluator<'_>, searches: &mut [TieSearch]) -> Result<Budgets> {
        walk.budgets(&mut |tie, _| match self.groups.group_of(tie.node, tie.flat) {
            Some(group) => searches[group].choose(tie),
            None => Some(0),
        })
    }

    /// The budgets for the branches that fit `results` best. `baseline` has those of the baseline
    /// run.
    ///
    /// If only some permutations of tied sort keys could be tried and none fits, an untried one
    /// still might. Those ties are then left unresolved, and if `within` accepts the wider budgets
    /// that this gives, they are returned and marked as unexplained.
    pub fn follow(
        &self,
        walk: &ExactEvaluator<'_>,
        baseline: Budgets,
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
                        baseline: point(&baseline.outputs[at]),
                    };
                    misfits[group].add(element.misfit(point(output)));
                }
            }
            misfits
        };
        let (mut searches, mut latest) = (
            Vec::from_iter(self.members.iter().map(|ties| TieSearch::new(ties))),
            misfits(&baseline),
        );
        for _ in 0..walk.affordable_runs() {
            searches.iter_mut().zip(&latest).for_each(|(search, &misfit)| search.advance(misfit));
            if !searches.iter().any(TieSearch::is_active) {
                break;
            }
            match self.run(walk, &mut searches) {
                Ok(budgets) => latest = misfits(&budgets),
                // Some group's branches put an index out of range, so the kernel did not take them.
                Err(_) => latest.iter_mut().for_each(|misfit| misfit.add(GroupMisfit::IMPOSSIBLE)),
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
                blurred.unchecked.is_unexplained = true;
                return Ok(blurred);
            }
        }
        if searches.iter().all(TieSearch::is_baseline) {
            return Ok(baseline);
        }
        drop(baseline);
        self.run(walk, &mut searches)
    }
}

/// True if a tie is among three or more candidates for a rank of a sort. Changing one rank at a
/// time may not find the kernel's permutation of them.
fn is_permutation(tie: &Tie, walk: &ExactEvaluator<'_>) -> bool {
    tie.branches > 2 && Ranking::of(walk.program.nodes()[tie.node].op()).is_some()
}
