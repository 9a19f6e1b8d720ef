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

/// The budgets if every value near a discontinuity (a tie) falls on the same side as in the f64
/// reference, and those ties if there are any.
pub(super) type BaselineRun = (Budgets, Option<Ties>);

/// The ties of a graph: the values so near a discontinuity that rounding may go either way. They
/// are those of the run in which each takes the same branch as in the f64 reference.
#[derive(Clone)]
pub(super) struct Ties {
    groups: Arc<TieGroups>,
    /// The ties of each group. Ties are in one group if some element depends on both.
    members: Arc<[Vec<Tie>]>,
}

impl Ties {
    /// Runs the graph with every tie on the same branch as in the f64 reference, and collects the
    /// ties.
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
        // What a group of tiles needs is evaluated ahead of its turn.
        elements.sort_by_key(|&(node, ..)| node);
        let groups = TieGroups::new(evaluator.program, &elements, ties.len());
        let mut members = vec![vec![]; groups.count];
        for tie in ties {
            members[groups.group_of(tie.node, tie.flat).expect("a tie is in a group")].push(tie);
        }
        Ok((baseline, Some(Self { groups: Arc::new(groups), members: members.into() })))
    }

    /// The argmax, sort and similar nodes whose tied candidates, together with the other ties that
    /// affect the same elements, have too many combinations to try them all.
    pub fn crowded_nodes(&self) -> BTreeSet<usize> {
        let crowded = self.members.iter().filter(|ties| !search::are_few(ties));
        crowded.flatten().filter(|tie| tie.is_selection).map(|tie| tie.node).collect()
    }

    /// True if some value is within rounding of a threshold, as in a comparison or `floor`. Tied
    /// candidates of an argmax or a sort do not count.
    pub fn has_threshold_ties(&self) -> bool {
        self.members.iter().flatten().any(|tie| !tie.is_selection)
    }

    /// True if every tie that affects an output is in `node`.
    pub fn are_all_in(&self, node: usize, evaluator: &ExactEvaluator<'_>) -> bool {
        let reaching = evaluator.program.outputs().iter().flat_map(|&id| self.groups.members(id));
        let groups = BTreeSet::from_iter(reaching.map(|(_, group)| group));
        groups.into_iter().flat_map(|group| &self.members[group]).all(|tie| tie.node == node)
    }

    /// Runs the graph once. Each independent group of ties takes the branches that its entry in
    /// `searches` proposes.
    fn run(&self, evaluator: &ExactEvaluator<'_>, searches: &mut [TieSearch]) -> Result<Budgets> {
        evaluator.budgets(&mut |tie, _| match self.groups.group_of(tie.node, tie.flat) {
            Some(group) => searches[group].choose(tie),
            None => Some(0),
        })
    }

    /// Searches for the branch of each tie that fits `results` best, and returns the budgets for
    /// those branches. `baseline` has the budgets for the branches of the f64 reference.
    ///
    /// If only some permutations of tied sort keys could be tried and none fits, an untried one
    /// still might. Each of those ties then counts as an error as large as its discontinuity. If
    /// `passes` accepts these wider budgets, they are returned with `is_unexplained` set.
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

/// True if three or more candidates are tied for one position of a sorted result. Changing one
/// position at a time may not find the kernel's permutation of them.
fn is_permutation(tie: &Tie, evaluator: &ExactEvaluator<'_>) -> bool {
    tie.branches > 2 && Ranking::from_op(evaluator.program.nodes()[tie.node].op()).is_some()
}
