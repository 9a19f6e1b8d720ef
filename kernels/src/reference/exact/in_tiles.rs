//! Runs the exact reference on the tiles of large tensors.
//!
//! The search for a kernel's branches identifies a tie (a value near a discontinuity) by its
//! position in a whole tensor. So if a tile meets a tie, its operations are evaluated whole instead.

use super::{Choices, ExactEvaluator};
use crate::Result;
use crate::ops::moves::Narrow;
use crate::reference::tiles::{Joined, ScheduledNode, TileEvaluator, Tiling};
use crate::rounding::Estimate;
use crate::rounding::estimate::{Deviation, Provenance};
use crate::rounding::identity::Selections;
use crate::rounding::samples::{ErrorSample, SquaredErrors};
use crate::tensor::shape;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(super) struct ExactTiles<'a> {
    pub evaluator: &'a ExactEvaluator<'a>,
    /// For each node, how many of its elements are far out in the tail of a bounded function.
    pub tails: Mutex<BTreeMap<usize, usize>>,
}

/// An estimate while its tiles are being written.
pub(super) struct JoinedEstimate {
    shape: Vec<usize>,
    value: Joined<f64>,
    deviation: Joined<Deviation>,
    samples: Vec<Joined<ErrorSample>>,
    /// These are kept for each tile, so that they are summed in a fixed order.
    summaries: Vec<OnceLock<(SquaredErrors, Provenance)>>,
}

impl TileEvaluator for ExactTiles<'_> {
    type Value = Arc<Estimate>;
    type Joining = JoinedEstimate;

    fn evaluate(
        &self,
        node: &ScheduledNode,
        operands: Vec<Arc<Estimate>>,
        threads: usize,
    ) -> Result<Option<Arc<Estimate>>> {
        let (is_tied, selections) = (Cell::new(false), Selections::default());
        let branch = &|_, _: &mut dyn Iterator<Item = usize>| {
            is_tied.set(true);
            Some(0)
        };
        let choices = Choices { branch, selections: &selections };
        let mut result = self.evaluator.apply(node, operands, &choices, threads)?;
        let has_ties = is_tied.get() || result.unresolved > 0 || !result.alternatives.is_empty();
        if has_ties || !selections.is_empty() {
            return Ok(None);
        }
        if result.in_tails > 0 {
            let mut tails = self.tails.lock().unwrap_or_else(PoisonError::into_inner);
            *tails.entry(node.id).or_default() += std::mem::take(&mut result.in_tails);
        }
        result.drop_zero_errors();
        if self.evaluator.plan.roles[node.id].readers == 0 && !result.samples.is_empty() {
            (result.squared_errors, result.samples) = (SquaredErrors::new(&result), vec![]);
        }
        Ok(Some(Arc::new(result)))
    }

    fn narrow(x: &Arc<Estimate>, axis: usize, range: Range<usize>) -> Option<Arc<Estimate>> {
        let to = shape::with_size(&x.shape, axis, range.len());
        let part = || Estimate::rearranged(&[x], &Narrow { axis, start: range.start }, &to, 0.0);
        x.alternatives.is_empty().then(|| Arc::new(Estimate { origin: x.origin, ..part() }))
    }

    fn start_joining(&self, tiling: Tiling) -> JoinedEstimate {
        JoinedEstimate {
            value: Joined::new(tiling.clone()),
            deviation: Joined::new(tiling.clone()),
            samples: (0..self.evaluator.plan.samples)
                .map(|_| Joined::new(tiling.clone()))
                .collect(),
            summaries: (0..tiling.tiles()).map(|_| OnceLock::new()).collect(),
            shape: tiling.shape,
        }
    }

    fn join(whole: &JoinedEstimate, tile: usize, part: &Arc<Estimate>) {
        whole.value.write(tile, &part.value);
        whole.deviation.write(tile, &part.deviation);
        whole.samples.iter().zip(&part.samples).for_each(|(to, from)| to.write(tile, from));
        whole.summaries[tile].get_or_init(|| (part.squared_errors.clone(), part.origin));
    }

    fn finish_joining(whole: JoinedEstimate) -> Arc<Estimate> {
        let summaries = whole.summaries.into_iter().filter_map(OnceLock::into_inner);
        let merged = summaries.reduce(|a, b| (a.0.merge(b.0), a.1.joined(b.1)));
        let (squared_errors, origin) = merged.expect("there is a tile");
        let samples = whole.samples.into_iter().map(Joined::finish);
        Arc::new(Estimate {
            deviation: whole.deviation.finish(),
            samples: samples.filter(|errors| !errors.is_empty()).collect(),
            squared_errors,
            origin,
            ..Estimate::exact(&whole.shape, whole.value.finish())
        })
    }
}
