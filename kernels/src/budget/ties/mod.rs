//! Finds the branch that a kernel took at each tie. A tie is a value so near a discontinuity that
//! rounding may go either way.
//!
//! The f64 reference is rerun with other branches until one run fits the kernel's outputs, which
//! are then judged by the budget of that run. Ties that never affect the same element, such as two
//! tokens' choices of an expert, are in different groups, and each run tries all groups at once.

mod groups;
mod residuals;
mod search;

use crate::ops::Ranking;
use crate::reference::exact::{Budgets, ExactEvaluator, Tie, TieId};
use crate::rounding::Estimate;
use crate::{HostTensor, Result};
use groups::TieGroups;
use residuals::{GroupResiduals, ResultElement};
use search::TieSearch;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// The budgets of the baseline run, and its ties if it has any.
pub(super) type BaselineRun = (Budgets, Option<Ties>);

/// The ties that occur in the baseline run, which resolves every tie as the f64 reference does.
#[derive(Clone)]
pub(super) struct Ties {
    groups: Arc<TieGroups>,
    /// The ties of each group.
    members: Arc<[Vec<Tie>]>,
}

impl Ties {
    /// Makes the baseline run.
    pub fn find(evaluator: &ExactEvaluator<'_>) -> Result<BaselineRun> {
        let (mut ties, mut numbers, mut elements) = (vec![], HashMap::new(), vec![]);
        let baseline = evaluator.budgets(&mut |tie, flats| {
            let number = *numbers.entry(tie.key).or_insert(ties.len());
            ties.extend((number == ties.len()).then_some(tie));
            elements.extend(flats.map(|flat| (tie.node, flat, number)));
            Some(0)
        })?;
        if ties.is_empty() {
            return Ok((baseline, None));
        }
        let groups = TieGroups::new(evaluator.program, &elements, ties.len());
        let mut members = vec![vec![]; groups.count];
        for tie in ties {
            members[groups.group_of(tie.node, tie.flat).expect("a tie is in a group")].push(tie);
        }
        Ok((baseline, Some(Self { groups: Arc::new(groups), members: members.into() })))
    }

    /// The nodes with a tied selection (an argmax or a rank of a sort) in a group that has too many
    /// combinations of branches to try them all.
    pub fn crowded_nodes(&self) -> BTreeSet<usize> {
        let crowded = self.members.iter().filter(|ties| !search::are_few(ties));
        crowded.flatten().filter(|tie| tie.is_selection).map(|tie| tie.node).collect()
    }

    /// True if some tie is at a threshold, as in a comparison or `floor`, and not in a selection.
    pub fn has_threshold_ties(&self) -> bool {
        self.members.iter().flatten().any(|tie| !tie.is_selection)
    }

    /// True if every tie that affects an output is in `node`.
    pub fn are_all_in(&self, node: usize, evaluator: &ExactEvaluator<'_>) -> bool {
        let reaching = evaluator.program.outputs().iter().flat_map(|&id| self.groups.members(id));
        let groups = BTreeSet::from_iter(reaching.map(|(_, group)| group));
        groups.into_iter().flat_map(|group| &self.members[group]).all(|tie| tie.node == node)
    }

    /// Runs the graph with the branches that each group's search proposes.
    fn run(&self, evaluator: &ExactEvaluator<'_>, searches: &mut [TieSearch]) -> Result<Budgets> {
        evaluator.budgets(&mut |tie, _| match self.groups.group_of(tie.node, tie.flat) {
            Some(group) => searches[group].choose(tie),
            None => Some(0),
        })
    }

    /// The budgets for the branches that fit `results` best. `baseline` has those of the baseline
    /// run.
    ///
    /// If only some permutations of tied sort keys could be tried and none fits, an untried one
    /// still might. Those ties are then left unresolved, and if `passes` accepts the wider budgets
    /// that this gives, they are returned and marked as unexplained.
    pub fn follow(
        &self,
        evaluator: &ExactEvaluator<'_>,
        baseline: Budgets,
        results: &[HostTensor],
        passes: impl Fn(&Budgets) -> bool,
    ) -> Result<Budgets> {
        let values: Vec<Vec<f64>> = results.iter().map(HostTensor::to_f64_vec).collect();
        let score = |budgets: &Budgets| {
            let mut residuals = vec![GroupResiduals::default(); self.members.len()];
            for (at, output) in budgets.outputs.iter().enumerate() {
                for (flat, group) in self.groups.members(evaluator.program.outputs()[at]) {
                    let point = |x: &Estimate| (x.values()[flat], x.deviation(flat));
                    let element = ResultElement {
                        result: values[at][flat],
                        dtype: results[at].dtype(),
                        baseline: point(&baseline.outputs[at]),
                    };
                    residuals[group].add(element.residuals(point(output)));
                }
            }
            residuals
        };
        let mut searches = Vec::from_iter(self.members.iter().map(|ties| TieSearch::new(ties)));
        let mut latest = score(&baseline);
        for _ in 0..evaluator.affordable_runs() {
            searches.iter_mut().zip(&latest).for_each(|(search, &fit)| search.advance(fit));
            if !searches.iter().any(TieSearch::is_active) {
                break;
            }
            match self.run(evaluator, &mut searches) {
                Ok(budgets) => latest = score(&budgets),
                // Some group's branches put an index out of range, so the kernel did not take them.
                Err(_) => latest.iter_mut().for_each(|fit| fit.add(GroupResiduals::IMPOSSIBLE)),
            }
        }
        searches.iter_mut().for_each(TieSearch::give_up);
        let (mut without_guesses, mut has_guesses) = (searches.clone(), false);
        for (search, ties) in without_guesses.iter_mut().zip(self.members.iter()) {
            let has_permutation = ties.iter().any(|tie| is_permutation(tie, evaluator));
            has_guesses |= has_permutation && search.drop_guess();
        }
        if has_guesses {
            let mut widened = self.run(evaluator, &mut without_guesses)?;
            if passes(&widened) {
                widened.unchecked.is_unexplained = true;
                return Ok(widened);
            }
        }
        if searches.iter().all(TieSearch::is_baseline) {
            return Ok(baseline);
        }
        drop(baseline);
        self.run(evaluator, &mut searches)
    }
}

/// True if a tie is among three or more candidates for a rank of a sort. Changing one rank at a
/// time may not find the kernel's permutation of them.
fn is_permutation(tie: &Tie, evaluator: &ExactEvaluator<'_>) -> bool {
    tie.branches > 2 && Ranking::from_op(evaluator.program.nodes()[tie.node].op()).is_some()
}
