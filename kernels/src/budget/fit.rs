//! Tries the discrete choices that a correct kernel has, until one combination explains its
//! outputs.
//!
//! From the outermost loop inwards, the choices are: how the kernel computes scalars and the sums
//! of quantised blocks, which values it stores in 16 bits, the order of equal sort keys, and the
//! branch at each tie (a value so near a discontinuity that rounding may go either way).

use super::measure::{Tolerance, ToleranceCheck};
use super::ties::{BaselineRun, Ties};
use super::{Budgets, ExactReference, orders};
use crate::reference::eager;
use crate::reference::exact::{ExactEvaluator, StoreChoices, complements};
use crate::rounding::{Contract, Subnormals};
use crate::{HostTensor, Result};
use std::sync::Arc;

/// The most combinations to try when searching for the intermediate tensors that a kernel stores in
/// 16 bits. It allows for eight tensors, each stored or not.
const MAX_STORES: usize = 1 << 8;
/// A kernel may compute a scalar such as `1 - beta` in `f32`, which changes its value. At most this
/// many scalars are tried as that one. An optimiser has three candidates: two rates and a decay.
const MAX_COMPLEMENTS: usize = 3;

/// The budgets for one combination of the choices that a correct kernel has, such as the order of
/// equal sort keys, and how badly a kernel's outputs fit them.
struct FittedBudgets {
    budgets: Budgets,
    /// The number of failing elements, then the largest ratio of an error to its limit.
    mismatch: (usize, f64),
}

impl FittedBudgets {
    /// Measures `results` against `budgets`. An integer below the lower bound of its output, such
    /// as a negative count, is allowed no error.
    fn new(mut budgets: Budgets, evaluator: &ExactEvaluator<'_>, results: &[HostTensor]) -> Self {
        let mut mismatch = (0, 0f64);
        for (output, result) in budgets.outputs.iter_mut().zip(results) {
            if !result.dtype().is_float()
                && let Some(bounded) = output.enforce_bound(&result.to_f64_vec())
            {
                *output = Arc::new(bounded);
            }
            let check = ToleranceCheck {
                tolerance: Tolerance::budget(Arc::clone(output), evaluator.contract.once, None),
                dtype: result.dtype(),
                signed_zero: false,
                flush_subnormals: evaluator.contract.subnormals == Subnormals::Flushed,
                skip_nonfinite: false,
            }
            .on_branches_of(result);
            let summary = check.summarise(result, evaluator.threads);
            mismatch.0 += summary.outside + summary.wrong_class.count;
            mismatch.1 = mismatch.1.max(summary.max_ratio.max(check.rms_share(&summary)));
        }
        Self { budgets, mismatch }
    }

    /// Measures `results` against budgets that hold whichever side of each discontinuity the kernel
    /// landed on. Each value near one counts as an error as large as that discontinuity.
    fn with_any_branches(evaluator: &ExactEvaluator<'_>, results: &[HostTensor]) -> Result<Self> {
        Ok(Self::new(evaluator.budgets(&mut |_, _| None)?, evaluator, results))
    }

    fn passes(&self) -> bool {
        self.mismatch <= (0, 1.0)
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
        nearest = nearest.filter(|nearest| nearest.mismatch <= fit.mismatch).or(Some(fit));
    }
    Ok(nearest.expect("there is at least one"))
}

/// The budgets that a kernel's `results` are judged by, after a search for the choices that it
/// made, such as its branches at ties (values near a discontinuity).
///
/// The search can miss those choices. The eager reference is a correct kernel, so if the search
/// cannot explain the eager outputs either, the search is to blame. Results that some choice of
/// branches could give are then marked as unexplained, which makes the verdict `inconclusive`
/// instead of `wrong`.
pub(super) fn budgets(
    exact: &ExactReference,
    evaluator: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<Budgets> {
    let found = best_fit(exact, evaluator.clone(), results)?;
    if found.passes() || !exact.has_ties() {
        return Ok(found.budgets);
    }
    let mut widest = FittedBudgets::with_any_branches(&evaluator, results)?;
    if widest.passes() && evaluator.contract == Contract::default() {
        let eager = eager::run(evaluator.program, evaluator.inputs, evaluator.threads)?;
        widest.budgets.unchecked.is_unexplained =
            eager == results || !best_fit(exact, evaluator, &eager)?.passes();
    }
    Ok(if widest.budgets.unchecked.is_unexplained { widest.budgets } else { found.budgets })
}

/// True if `results` are within the budget for some definite outcome at every tie (a value near a
/// discontinuity). A first run with budgets that cover all outcomes rules out most other results
/// cheaply.
pub(super) fn are_explained(
    exact: &ExactReference,
    evaluator: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<bool> {
    // A long sort with many ties is far quicker to follow if its order is known.
    let mut in_their_order = evaluator.clone();
    orders::read_choices(&mut in_their_order, Some((results, exact.outputs())));
    if !FittedBudgets::with_any_branches(&in_their_order, results)?.passes() {
        return Ok(false);
    }
    let found = best_fit(exact, evaluator, results)?;
    Ok(found.passes() && found.budgets.unchecked.unresolved.is_empty())
}

/// The budgets that fit `results` best, over all choices that a correct kernel has. The graph is
/// tried as written, then with the sums in `Q8_1` blocks taken before quantising, then with one
/// scalar at a time computed as `1 - rate` in `f32`.
fn best_fit(
    exact: &ExactReference,
    mut evaluator: ExactEvaluator<'_>,
    results: &[HostTensor],
) -> Result<FittedBudgets> {
    let is_same_order = orders::read_choices(&mut evaluator, Some((results, exact.outputs())));
    let mut others = vec![];
    if evaluator.has_block_sums() {
        others.push(evaluator.clone());
        others[0].has_unrounded_sums = true;
    }
    let scalars = complements(evaluator.program).into_iter().take(MAX_COMPLEMENTS);
    others.extend(scalars.map(|scalar| evaluator.with_f32_scalar(scalar)));

    let baseline = is_same_order.then(|| (exact.baseline.clone(), exact.ties.clone()));
    let as_written = std::iter::once_with(|| with_stores(evaluator, baseline, results));
    let others = others.into_iter().map(|other| with_stores(other, None, results));
    first_or_nearest(as_written.chain(others))
}

/// Finds the kernel's branches at ties (values near a discontinuity). If there are too many ties,
/// tries each combination of storing the tensors before them in 16 bits or not. A rounding that is
/// known to happen adds almost no uncertainty, so far fewer values are then tied.
fn with_stores(
    mut evaluator: ExactEvaluator<'_>,
    baseline: Option<BaselineRun>,
    results: &[HostTensor],
) -> Result<FittedBudgets> {
    let budgets = resolve_choices(&mut evaluator, baseline, results)?;
    let most = MAX_STORES.min(evaluator.affordable_runs());
    let unresolved = budgets.unchecked.unresolved.keys().copied();
    let all = StoreChoices::all(evaluator.program, unresolved, evaluator.contract, most);
    if all.is_empty() {
        return Ok(FittedBudgets::new(budgets, &evaluator, results));
    }
    drop(budgets);
    // One limit on the runs of the graph covers all combinations of 16-bit stores. Otherwise the
    // costs of their searches would multiply.
    let last_run = evaluator.runs_so_far() + all.len() + evaluator.affordable_runs();
    first_or_nearest(all.into_iter().map(|stores| {
        evaluator.stores = Some(stores);
        let mut widest = FittedBudgets::with_any_branches(&evaluator, results)?;
        if !widest.passes() || widest.budgets.unchecked.unresolved.is_empty() {
            Ok(widest)
        } else if evaluator.runs_so_far() > last_run {
            widest.budgets.unchecked.is_unexplained = true;
            Ok(widest)
        } else {
            let budgets = resolve_choices(&mut evaluator.clone(), None, results)?;
            Ok(FittedBudgets::new(budgets, &evaluator, results))
        }
    }))
}

/// The budgets for the sort orders and the branches at ties that best explain the kernel's
/// `results`. `baseline` is the result of [`Ties::find`], if the caller already has it.
fn resolve_choices(
    evaluator: &mut ExactEvaluator<'_>,
    baseline: Option<BaselineRun>,
    results: &[HostTensor],
) -> Result<Budgets> {
    let initial = baseline.map_or_else(|| Ties::find(evaluator), Ok)?;
    let (before, mut reordered) = (evaluator.clone(), None);
    for node in initial.1.as_ref().map(Ties::crowded_nodes).unwrap_or_default() {
        let (budgets, ties) = reordered.as_ref().unwrap_or(&initial);
        let is_alone = ties.as_ref().is_some_and(|ties| ties.are_all_in(node, evaluator));
        if orders::infer(evaluator, node, is_alone, &budgets.outputs, results)? {
            reordered = Some(Ties::find(evaluator)?);
        }
    }
    // A sort order is inferred with all other ties on the branches of the f64 reference. If the
    // kernel took another branch at one of them, that order may be wrong, so it is kept only if it
    // fits.
    let has_others = initial.1.as_ref().is_some_and(Ties::has_threshold_ties);
    if let Some(reordered) = reordered {
        let budgets = follow_ties(evaluator, reordered, results)?;
        if !has_others || FittedBudgets::new(budgets.clone(), evaluator, results).passes() {
            return Ok(budgets);
        }
        *evaluator = before;
    }
    follow_ties(evaluator, initial, results)
}

/// The budgets for the branches of `ties` that fit `results` best.
fn follow_ties(
    evaluator: &ExactEvaluator<'_>,
    (baseline, ties): BaselineRun,
    results: &[HostTensor],
) -> Result<Budgets> {
    let Some(ties) = ties else { return Ok(baseline) };
    let passes = |all: &Budgets| FittedBudgets::new(all.clone(), evaluator, results).passes();
    ties.follow(evaluator, baseline, results, passes)
}
