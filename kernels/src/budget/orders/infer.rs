//! Infers the order that a kernel gave to tied sort keys from values computed with that order, such
//! as tokens permuted by their experts.
//!
//! `n` equal keys have `n!` orders, but `n` runs of the graph suffice. Each run rotates the tied
//! elements by one more place, so every rank (a position in the sorted result) gets every element
//! once. An output element that depends on only one rank shows whether that pairing matches the
//! kernel.

use crate::graph::labels::{self, ElementLabel, UNLABELLED};
use crate::graph::{Node, Program};
use crate::ops::{InterchangeableRanks, Op, Ranking, offsets};
use crate::reference::eager;
use crate::reference::exact::ExactEvaluator;
use crate::rounding::{Estimate, REACH};
use crate::tensor::float::{FloatClass, FloatFormat};
use crate::tensor::{movement, shape};
use crate::{DType, HostTensor, Result};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

/// Marks an element that depends on several positions of a sorted result. Other elements are
/// labelled with the one position that they depend on, if any.
const MIXED: ElementLabel = UNLABELLED - 1;
/// The most elements that all runs of the graph together may compute to infer one sort order. This
/// many take a few seconds.
const MAX_WORK: usize = 1 << 30;

/// A placement of one element at one position of a sorted result (a rank) that agrees with the
/// kernel's outputs.
struct RankMatch {
    /// The mean squared difference from the kernel, in standard deviations, over the output
    /// elements that depend on this sorted position.
    residual: f64,
    /// The index of the set of sorted positions whose keys are tied with this one's.
    class: usize,
    /// The sorted position, as a row-major index into the result of the sort.
    result: usize,
    /// The index of the element along the sorted axis.
    id: usize,
}

/// Infers from the kernel's `results` how it ordered the tied keys of the sort or top-k in node
/// `id`, and records that in the evaluator. Returns true if the element at any further sorted
/// position was determined.
///
/// `baseline` has the outputs for the order of the f64 reference. `is_alone` says that no other
/// node has a tie that affects an output.
pub(in crate::budget) fn infer(
    evaluator: &mut ExactEvaluator<'_>,
    id: usize,
    is_alone: bool,
    baseline: &[Arc<Estimate>],
    results: &[HostTensor],
) -> Result<bool> {
    let (program, original) = (evaluator.program, evaluator.original(id));
    let node = &program.nodes()[id];
    let Some((ranking, slot)) = Ranking::from_op(node.op()) else { return Ok(false) };
    let (mut classes, mut given) = (vec![], BTreeMap::new());
    evaluator.observe(&mut |_, _| Some(0), &mut |at, estimate| {
        if at == node.operands()[slot] {
            classes = ranking.interchangeable(estimate, node.shape());
        }
        if at == id || at < id && evaluator.observed.contains_key(&evaluator.original(at)) {
            let ids = estimate.values().to_vec();
            given.insert(at, HostTensor::from_f64(ids, &estimate.shape, DType::I64));
        }
    })?;
    let mut ids = given[&id].to_f64_vec();
    // For each sorted position, the element that the kernel is known to have put there.
    let observed = evaluator.observed.get(&original);
    let mut known = observed.map_or_else(|| vec![None; ids.len()], |known| known.to_vec());
    for class in &mut classes {
        let claimed = class.results.iter().filter_map(|&result| known[result]);
        let claimed = HashSet::<u64>::from_iter(claimed.map(f64::to_bits));
        class.ids.retain(|&id| !claimed.contains(&(id as f64).to_bits()));
        class.results.retain(|&result| known[result].is_none());
    }
    classes.retain(|class| !class.results.is_empty() && class.ids.len() >= class.results.len());
    if !classes.is_empty() && is_irrelevant(evaluator, original, &classes, &known, baseline) {
        let results = classes.iter().flat_map(|class| &class.results);
        results.for_each(|&result| known[result] = Some(ids[result]));
        evaluator.observed.insert(original, known.into());
        return Ok(true);
    }
    let runs = classes.iter().map(|class| class.ids.len()).max().unwrap_or(0);
    let elements: usize = program.nodes().iter().map(|node| shape::count(node.shape())).sum();
    if runs == 0 || runs.saturating_mul(elements) > MAX_WORK {
        return Ok(false);
    }

    let mut ranks = vec![UNLABELLED; ids.len()];
    for &result in classes.iter().flat_map(|class| &class.results) {
        ranks[result] = result as ElementLabel;
    }
    let outputs = results.iter().zip(baseline).map(|(x, baseline)| OrderedOutput::new(x, baseline));
    let outputs = Vec::from_iter(outputs);
    let is_duplicate = |&at: &usize| evaluator.original(at) == original;
    let duplicates = Vec::from_iter((id..program.nodes().len()).filter(is_duplicate));
    let (mut pairs, mut is_mixed) = (vec![], false);
    for turn in 0..runs {
        for class in &classes {
            let rotated = class.ids.iter().cycle().skip(turn % class.ids.len());
            class.results.iter().zip(rotated).for_each(|(&result, &id)| ids[result] = id as f64);
        }
        let order = HostTensor::from_f64(ids.clone(), node.shape(), DType::I64);
        given.extend(duplicates.iter().map(|&at| (at, order.clone())));
        // An order that puts an index out of range cannot be the one that the kernel used.
        let Ok(values) = eager::trace_from(program, evaluator.inputs, given.clone()) else {
            return Ok(false);
        };
        let mut residuals = vec![[0.0; 2]; ids.len()];
        let all_labels = rank_labels(program, &values, &duplicates, &ranks)?;
        for ((labels, output), &at) in all_labels.iter().zip(&outputs).zip(program.outputs()) {
            is_mixed |= labels.contains(&MIXED);
            output.add_residuals(&values[at].to_f64_vec(), labels, &mut residuals);
        }
        for (number, class) in classes.iter().enumerate().filter(|x| turn < x.1.ids.len()) {
            for &result in &class.results {
                let [sum, count] = residuals[result];
                let (residual, id) = (sum / count.max(1.0), ids[result] as usize);
                if residual <= REACH * REACH {
                    pairs.push(RankMatch { residual, class: number, result, id });
                }
            }
        }
        let fits_as_is = |class: &InterchangeableRanks| {
            class.results.iter().all(|&result| residuals[result][0] <= residuals[result][1])
        };
        if turn == 0 && !is_mixed && classes.iter().all(fits_as_is) {
            break;
        }
    }

    let before = known.iter().flatten().count();
    assign(pairs, is_mixed, &mut known);
    if is_alone && !is_mixed {
        // No other tie could explain a sorted position that no element fits. NaN marks such a
        // position as known, so that the later search over ties spends no runs on it.
        for &rank in ranks.iter().filter(|&&rank| rank != UNLABELLED) {
            known[rank as usize].get_or_insert(f64::NAN);
        }
    }
    let has_new_ranks = known.iter().flatten().count() > before;
    evaluator.observed.extend(has_new_ranks.then(|| (original, known.into())));
    Ok(has_new_ranks)
}

/// True if the f64 outputs stay the same when the tied elements of the sort in node `id` are rotated
/// and when they are reversed, as they do if a permutation is undone later. The kernel's order then
/// cannot excuse an error. `known` has the positions whose elements the kernel's outputs show.
fn is_irrelevant(
    evaluator: &ExactEvaluator<'_>,
    id: usize,
    classes: &[InterchangeableRanks],
    known: &[Option<f64>],
    baseline: &[Arc<Estimate>],
) -> bool {
    /// The largest change that counts as none, in standard deviations. It allows for f64 sums.
    const NEGLIGIBLE: f64 = 0.01;
    let is_same = |(a, b): (&Arc<Estimate>, &Arc<Estimate>)| {
        let mut pairs = a.values().iter().zip(b.values()).enumerate();
        pairs.all(|(flat, (x, y))| {
            x.total_cmp(y).is_eq() || (x - y).abs() <= NEGLIGIBLE * a.deviation(flat)
        })
    };
    let shuffles: [fn(&mut [usize]); 2] = [|ids| ids.rotate_left(1), <[usize]>::reverse];
    shuffles.into_iter().all(|shuffle| {
        let (mut shuffled, mut order) = (evaluator.clone(), known.to_vec());
        for class in classes {
            let mut ids = class.ids.clone();
            shuffle(&mut ids);
            class.results.iter().zip(ids).for_each(|(&result, id)| order[result] = Some(id as f64));
        }
        shuffled.observed.insert(id, order.into());
        shuffled
            .budgets(&mut |_, _| Some(0))
            .is_ok_and(|other| baseline.iter().zip(&other.outputs).all(is_same))
    })
}

/// Greedily gives each position of a sorted result the free element that best explains the kernel's
/// outputs, and records it in `known`. Positions with the fewest candidates choose first, since any
/// element fits a position that affects no output.
///
/// `is_mixed` says that some output elements depend on several positions. Those may distinguish
/// candidates that fit equally well here, so a position with several candidates is then left to the
/// later search over ties.
fn assign(mut pairs: Vec<RankMatch>, is_mixed: bool, known: &mut [Option<f64>]) {
    let (mut counts, mut taken) = (vec![0; known.len()], HashSet::new());
    pairs.iter().for_each(|pair| counts[pair.result] += 1);
    pairs.sort_by(|a, b| {
        counts[a.result].cmp(&counts[b.result]).then(a.residual.total_cmp(&b.residual))
    });
    for RankMatch { class, result, id, .. } in pairs {
        let is_ambiguous = is_mixed && counts[result] > 1;
        if known[result].is_none() && !is_ambiguous && taken.insert((class, id)) {
            known[result] = Some(id as f64);
        }
    }
}

/// A kernel's output, with one typical standard deviation for all of its elements. The standard
/// deviations of single elements cannot be used, because they change with the sort order that is
/// being inferred.
struct OrderedOutput {
    values: Vec<f64>,
    dtype: DType,
    deviation: f64,
}

impl OrderedOutput {
    fn new(result: &HostTensor, baseline: &Estimate) -> Self {
        let variances = (0..result.len()).map(|flat| baseline.variance(flat));
        let total: f64 = variances.filter(|variance| variance.is_finite()).sum();
        let deviation = (total / result.len().max(1) as f64).sqrt();
        Self { values: result.to_f64_vec(), dtype: result.dtype(), deviation }
    }

    /// Adds each element's squared difference from `candidate`, in standard deviations, to the
    /// `[sum, count]` of the sorted position that it depends on, which `labels` gives. Skips
    /// elements that depend on no position or on several.
    fn add_residuals(&self, candidate: &[f64], labels: &[ElementLabel], totals: &mut [[f64; 2]]) {
        let format = FloatFormat::of(self.dtype);
        let elements = self.values.iter().zip(candidate).zip(labels);
        for ((&value, &wanted), &label) in elements.filter(|(_, label)| **label < MIXED) {
            let unit = self.deviation + if self.dtype.is_float() { format.ulp(value) } else { 0.0 };
            let square = match value.is_finite() && wanted.is_finite() {
                true if value != wanted => ((value - wanted) / unit).powi(2),
                _ if FloatClass::of(value) == FloatClass::of(wanted) => 0.0,
                _ => f64::INFINITY,
            };
            let [sum, count] = &mut totals[label as usize];
            (*sum, *count) = (*sum + square, *count + 1.0);
        }
    }
}

/// For each element of each output, the position of a sorted result that it depends on (its label).
/// `values` has every node's result in this run. `orders` lists the nodes that compute the sort,
/// and `ranks` has the labels of their result.
fn rank_labels(
    program: &Program,
    values: &[HostTensor],
    orders: &[usize],
    ranks: &[ElementLabel],
) -> Result<Vec<Arc<Vec<ElementLabel>>>> {
    program.evaluate(|id, operands: &[&Arc<Vec<ElementLabel>>]| {
        let node = &program.nodes()[id];
        let operands = Vec::from_iter(operands.iter().map(|labels| &labels[..]));
        Ok(Arc::new(match orders.contains(&id) {
            true => ranks.to_vec(),
            false if operands.iter().all(|labels| labels.is_empty()) => vec![],
            false => node_labels(program, node, &values[id], values, &operands)?,
        }))
    })
}

/// For each element of a node's result, finds the sorted position that it depends on (its label),
/// given the labels of the operands. A gather, scatter or sort moves labels by the indices of this
/// particular run.
fn node_labels(
    program: &Program,
    node: &Node,
    result: &HostTensor,
    values: &[HostTensor],
    operands: &[&[ElementLabel]],
) -> Result<Vec<ElementLabel>> {
    let join = |a, b| labels::joined(a, b, &mut |_, _| MIXED);
    let value = |slot: usize| &values[node.operands()[slot]];
    let filled = |slot: usize| labels::filled(operands[slot], value(slot).shape());
    let places =
        |ids: &HostTensor, axis| offsets(&ids.to_f64_vec(), ids.shape(), value(0).shape(), axis);
    let picked = |places: Vec<usize>, from: Vec<ElementLabel>| {
        Vec::from_iter(places.into_iter().map(|place| from[place]))
    };
    let of_data = match *node.op() {
        Op::Sort { axis, ids: true, .. } => return Ok(picked(places(result, axis)?, filled(0))),
        Op::Scatter { axis, .. } => {
            let (mut scattered, targets) = (filled(0), places(value(1), axis)?);
            for ((place, id), source) in targets.into_iter().zip(filled(1)).zip(filled(2)) {
                scattered[place] = join(scattered[place], join(id, source));
            }
            return Ok(scattered);
        }
        Op::Gather { axis } => picked(places(value(1), axis)?, filled(0)),
        Op::IndexSelect { axis } => {
            let slices = Vec::from_iter(value(1).to_f64_vec().into_iter().map(|id| id as usize));
            movement::select(&filled(0), value(0).shape(), axis, &slices)
        }
        _ => return Ok(labels::propagate(program, node, operands, &mut |_, _| MIXED)),
    };
    let of_ids = labels::propagate(program, node, &[&[], operands[1]], &mut |_, _| MIXED);
    let of_ids = labels::filled(&of_ids, node.shape());
    Ok(of_data.into_iter().zip(of_ids).map(|(a, b)| join(a, b)).collect())
}
