//! Locates a fault that disappears when all intermediate values are requested, because extra
//! outputs prevent fusion.
//!
//! The topologically sorted model is cut at a few points, and only the values that cross a cut are
//! requested. The engine can still fuse the nodes of a *span*, the range between two cuts.

use super::layers::{LayerSearch, WrongLayer};
use std::collections::HashMap;
use std::ops::Range;
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{Error, Request};

struct CutPoints<'a, 'b> {
    search: &'b LayerSearch<'a>,
    /// The intermediate values and outputs that the engine can return, in topological order. The
    /// model is bisected by ranges of this list.
    visible: &'b [&'a str],
    /// `last_reader[i]` is the index in `visible` of the last value that reads `visible[i]`, either
    /// directly or through values that are not in `visible`. It is `usize::MAX` if `visible[i]` is
    /// an output of the model, and 0 if nothing reads it.
    last_reader: Vec<usize>,
}

/// Bisects `visible`, the model's values in topological order, down to a short range that the
/// engine still computes wrongly. Returns a wrong result of that range.
pub(super) fn culprit<'a>(
    search: &LayerSearch<'a>,
    visible: &[&'a str],
    check: &LayerCheck,
    request: &mut Request<'_>,
) -> Result<Option<WrongLayer<'a>>, Error> {
    let cuts = CutPoints::new(search, visible);
    let mut fails = |spans: &[Range<usize>]| cuts.first_wrong(spans, check, request);
    let whole = 0..visible.len();
    let Some((mut span, mut found)) = fails(&[whole])? else { return Ok(None) };
    while span.len() > 1 {
        let cut = span.start.midpoint(span.end);
        let Some(half) = fails(&[span.start..cut, cut..span.end])? else { break };
        (span, found) = half;
    }
    // Requesting the values in the middle of the range hides the fault, since it prevents a fusion.
    // So move each end towards the middle in a binary search.
    let middle = span.start.midpoint(span.end);
    for is_start in [true, false] {
        let mut too_far = middle;
        loop {
            let end = if is_start { span.start } else { span.end };
            if end.abs_diff(too_far) <= 1 {
                break;
            }
            let cut = end.midpoint(too_far);
            match fails(&[if is_start { cut..span.end } else { span.start..cut }])? {
                Some(shorter) => (span, found) = shorter,
                None => too_far = cut,
            }
        }
    }
    Ok(Some(found))
}

impl<'a, 'b> CutPoints<'a, 'b> {
    fn new(search: &'b LayerSearch<'a>, visible: &'b [&'a str]) -> Self {
        let positions: HashMap<&str, usize> = visible.iter().copied().zip(0..).collect();
        let mut last_reader = vec![0; visible.len()];
        for (at, value) in visible.iter().enumerate() {
            let reads = search.judge.part(&[value], |name| positions.contains_key(name)).reads;
            for &read in reads.iter().filter_map(|name| positions.get(name)) {
                last_reader[read] = at;
            }
        }
        for &output in search.judge.model.outputs().filter_map(|name| positions.get(name)) {
            last_reader[output] = usize::MAX;
        }
        Self { search, visible, last_reader }
    }

    /// The values in the range `span` of `visible` that later nodes read, or that are outputs of
    /// the model.
    fn results(&self, span: &Range<usize>) -> Vec<&'a str> {
        let needed = span.clone().filter(|&at| self.last_reader[at] >= span.end);
        needed.map(|at| self.visible[at]).collect()
    }

    /// Runs the engine once, requesting only the values that cross the ends of `spans`, so that it
    /// can still fuse within each. The spans are ranges of `visible`. Returns the first that has a
    /// wrong result.
    fn first_wrong(
        &self,
        spans: &[Range<usize>],
        check: &LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<Option<(Range<usize>, WrongLayer<'a>)>, Error> {
        let LayerSearch { judge, probe, .. } = self.search;
        self.search.set_stage(format!("bisecting layers {spans:?}"));
        let ends = spans.iter().flat_map(|span| [0..span.start, span.clone()]);
        let crossing = Vec::from_iter(ends.flat_map(|span| self.results(&span)));
        let observed = probe.observe(&crossing, judge, request)?;
        for span in spans {
            let mut outputs = self.results(span);
            outputs.retain(|name| observed.contains_key(name));
            if outputs.is_empty() {
                continue;
            }
            let trusted = |name: &str| !outputs.contains(&name);
            let ratios = judge.trial(&outputs, &observed, trusted, check)?.ratios;
            for (value, _) in outputs.iter().zip(ratios).filter(|(_, ratio)| *ratio > 1.0) {
                let trial = judge.trial(&[value], &observed, trusted, check)?;
                if trial.ratios[0] > 1.0 {
                    return Ok(Some((span.clone(), WrongLayer::new(value, trial, &observed))));
                }
            }
        }
        Ok(None)
    }
}
