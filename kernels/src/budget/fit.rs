//! Tries the discrete choices that a correct kernel has, until one combination explains its
//! outputs.
//!
//! From the outermost loop inwards, the choices are: how the kernel computes scalars and the sums
//! of quantised blocks, which values it stores in 16 bits, the order of equal sort keys, and the
//! branch at each tie (a value so near a discontinuity that rounding may go either way).

use super::measure::{Tolerance, ToleranceCheck};
use super::ties::Ties;
use super::{Budgets, ExactReference, orders};
use crate::reference::eager;
use crate::reference::exact::{ExactEvaluator, StoreChoices, complements};
use crate::rounding::{Contract, Subnormals};
use crate::{HostTensor, Result};
use std::sync::Arc;

/// The most combinations of 16-bit stores to try: eight values, each stored or not.
const MAX_STORES: usize = 1 << 8;
/// The most scalars to try as the one that a kernel computes as `1 - rate` in `f32`. An optimiser
/// has three candidates: two rates and a decay.
const MAX_COMPLEMENTS: usize = 3;

/// The budgets for one combination of choices, and how badly a kernel's outputs fit them.
struct FittedBudgets {
    budgets: Budgets,
    /// The number of failing elements, then the largest ratio of an error to its limit.
    misfit: (usize, f64),
}

impl FittedBudgets {
    /// Measures `results` against `budgets`. An integer below the lower bound of its output, such
    /// as a negative count, is allowed no error.
    fn new(mut budgets: Budgets, walk: &ExactEvaluator<'_>, results: &[HostTensor]) -> Self {
        let mut misfit = (0, 0f64);
        for (output, result) in budgets.outputs.iter_mut().zip(results) {
            if !result.dtype().is_float()
                && let Some(bounded) = output.enforce_bound(&result.to_f64_vec())
            {
                *output = Arc::new(bounded);
            }
            let gauge = ToleranceCheck {
                tolerance: Tolerance::budget(Arc::clone(output), walk.contract.once, None),
                dtype: result.dtype(),
                signed_zero: false,
                flush_subnormals: walk.contract.subnormals == Subnormals::Flushed,
                skip_nonfinite: false,
            }
            .on_branches_of(result);
            let tally = gauge.tally(result, walk.threads);
            let share = tally.max_ratio.max(gauge.rms_share(&tally));
            misfit = (misfit.0 + tally.outside + tally.wrong_class.count, misfit.1.max(share));
        }
        Self { budgets, misfit }
    }

    /// The fit with no tie resolved. Each tie counts as an error as large as its discontinuity, so
    /// these budgets cover any choice of branches.
    fn with_any_branches(walk: &ExactEvaluator<'_>, results: &[HostTensor]) -> Result<Self> {
        Ok(Self::new(walk.budgets(&mut |_, _| None)?, walk, results))
    }

    fn passes(&self) -> bool {
        self.misfit <= (0, 1.0)
    }
}

/// The first of `fits` that passes, or else the closest. `fits` must not be empty.
fn first_or_nearest(fits: impl Iterator<Item = Result<FittedBudgets>>) -> Result<FittedBudgets> {
    let mut nearest: Option<FittedBudgets> = None;
    for fit in fits {
        let fit = fit?;
        if fit.passes() {
            return Ok(fit);
        }
        nearest = nearest.filter(|nearest| nearest.misfit <= fit.misfit).or(Some(fit));
    }
    Ok(nearest.expect("there is at least one"))
}

/// The budgets that `results` are judged by.
///
/// The search for a kernel's choices can miss them. The eager reference is a correct kernel, so if
/// the search cannot explain the eager outputs either, the search is to blame. Results that some
/// choice of branches could give are then marked as unexplained, which makes the verdict
/// `inconclusive` instead of `wrong`.
pub(super) fn budgets(
    exact: &ExactReference,
    walk: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<Budgets> {
    let found = best_fit(exact, walk.clone(), results)?;
    if found.passes() || !exact.has_ties() {
        return Ok(found.budgets);
    }
    let mut blurred = FittedBudgets::with_any_branches(&walk, results)?;
    if blurred.passes() && walk.contract == Contract::default() {
        let eager = eager::run(walk.program, walk.inputs)?;
        blurred.budgets.unchecked.is_unexplained =
            eager == results || !best_fit(exact, walk, &eager)?.passes();
    }
    Ok(if blurred.budgets.unchecked.is_unexplained { blurred.budgets } else { found.budgets })
}

/// True if some choice of branches explains `results` with no tie left unresolved. A first run with
/// budgets that cover all branches rules out most other results cheaply.
pub(super) fn are_explained(
    exact: &ExactReference,
    walk: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<bool> {
    if !FittedBudgets::with_any_branches(&walk, results)?.passes() {
        return Ok(false);
    }
    let found = best_fit(exact, walk, results)?;
    Ok(found.passes() && found.budgets.unchecked.unresolved.is_empty())
}

/// The best fit over all choices. The graph is tried as written, then with block sums taken before
/// quantising, then with one scalar at a time computed as `1 - rate` in `f32`.
fn best_fit(
    exact: &ExactReference,
    mut walk: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<FittedBudgets> {
    let is_same_order = orders::read_choices(&mut walk, Some((results, exact.outputs())));
    let mut others = vec![];
    if walk.has_block_sums() {
        others.push(walk.clone());
        others[0].has_unrounded_sums = true;
    }
    others.extend(
        complements(walk.program)
            .into_iter()
            .take(MAX_COMPLEMENTS)
            .map(|scalar| walk.with_f32_scalar(scalar)),
    );

    let usual = (walk, is_same_order.then(|| (exact.baseline.clone(), exact.ties.clone())));
    let walks = [usual].into_iter().chain(others.into_iter().map(|walk| (walk, None)));
    first_or_nearest(walks.map(|(walk, found)| with_stores(walk, found, results)))
}

/// Resolves the ties. If there are too many, tries each combination of 16-bit stores before them: a
/// known store adds almost no uncertainty, so far fewer values are tied.
fn with_stores(
    mut walk: ExactEvaluator<'_>,
    found: Option<(Budgets, Option<Ties>)>,
    results: &[HostTensor],
) -> Result<FittedBudgets> {
    let budgets = resolve_choices(&mut walk, found, results)?;
    let most = MAX_STORES.min(walk.affordable_runs());
    let all = StoreChoices::all(
        walk.program,
        budgets.unchecked.unresolved.keys().copied(),
        walk.contract,
        most,
    );
    if all.is_empty() {
        return Ok(FittedBudgets::new(budgets, &walk, results));
    }
    drop(budgets);
    // All combinations share one allowance of graph runs. Otherwise their costs would multiply.
    let last_run = walk.runs_so_far() + all.len() + walk.affordable_runs();
    first_or_nearest(all.into_iter().map(|stores| {
        walk.stores = Some(stores);
        let mut rough = FittedBudgets::with_any_branches(&walk, results)?;
        if !rough.passes() || rough.budgets.unchecked.unresolved.is_empty() {
            Ok(rough)
        } else if walk.runs_so_far() > last_run {
            rough.budgets.unchecked.is_unexplained = true;
            Ok(rough)
        } else {
            Ok(FittedBudgets::new(
                resolve_choices(&mut walk.clone(), None, results)?,
                &walk,
                results,
            ))
        }
    }))
}

/// The budgets with each sort order and each tie resolved as in the kernel. `found` is the result
/// of [`Ties::find`], if the caller already has it.
fn resolve_choices(
    walk: &mut ExactEvaluator<'_>,
    found: Option<(Budgets, Option<Ties>)>,
    results: &[HostTensor],
) -> Result<Budgets> {
    let uninformed = found.map_or_else(|| Ties::find(walk), Ok)?;
    let (before, mut informed) = (walk.clone(), None);
    for node in uninformed.1.as_ref().map(Ties::crowded_nodes).unwrap_or_default() {
        let (baseline, ties) = informed.as_ref().unwrap_or(&uninformed);
        let is_alone = ties.as_ref().is_some_and(|ties| ties.are_all_in(node, walk));
        if orders::infer(walk, node, is_alone, &baseline.outputs, results)? {
            informed = Some(Ties::find(walk)?);
        }
    }
    // An order is inferred with all other ties resolved as in the f64 reference. If the kernel took
    // another branch at one of them, that order may be wrong, so it is kept only if it fits.
    let has_others = uninformed.1.as_ref().is_some_and(Ties::has_threshold_ties);
    if let Some(informed) = informed {
        let budgets = follow_ties(walk, informed, results)?;
        if !has_others || FittedBudgets::new(budgets.clone(), walk, results).passes() {
            return Ok(budgets);
        }
        *walk = before;
    }
    follow_ties(walk, uninformed, results)
}

fn follow_ties(
    walk: &ExactEvaluator<'_>,
    (baseline, ties): (Budgets, Option<Ties>),
    results: &[HostTensor],
) -> Result<Budgets> {
    match ties {
        Some(ties) => ties.follow(walk, baseline, results, |all| {
            FittedBudgets::new(all.clone(), walk, results).passes()
        }),
        None => Ok(baseline),
    }
}
