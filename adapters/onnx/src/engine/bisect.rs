//! Finding a fault that goes away when inner values are asked for, since that switches fusions off.
//!
//! The model is cut at a few places of its order, and only the values that cross those are asked for.

use super::layers::{LayerSearch, WrongLayer};
use super::parts::NamedValues;
use std::ops::Range;
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{Error, Request};

struct CutPoints<'a, 'b> {
    search: &'b LayerSearch<'a>,
    visible: &'b [&'a str],
    /// For each of those, the position of the last one that is computed from it. An output's is beyond them all.
    last_reader: Vec<usize>,
}

/// A wrong value at the end of a short stretch of the model.
pub(super) fn culprit<'a>(
    search: &LayerSearch<'a>,
    visible: &[&'a str],
    check: &LayerCheck,
    request: &mut Request<'_>,
) -> Result<Option<WrongLayer<'a>>, Error> {
    let cuts = CutPoints::new(search, visible);
    let mut fails = |stretches: &[Range<usize>]| cuts.first_wrong(stretches, check, request);
    let Some((mut stretch, mut found)) = fails(std::slice::from_ref(&(0..visible.len())))? else {
        return Ok(None);
    };
    let middle = |start: usize, end: usize| start.midpoint(end);
    while stretch.len() > 1 {
        let cut = middle(stretch.start, stretch.end);
        let Some(half) = fails(&[stretch.start..cut, cut..stretch.end])? else { break };
        (stretch, found) = half;
    }
    // A cut in the middle hides the fault, so each end closes in on it alone.
    let inside = middle(stretch.start, stretch.end);
    for is_start in [true, false] {
        let mut beyond = inside;
        loop {
            let end = if is_start { stretch.start } else { stretch.end };
            if end.abs_diff(beyond) <= 1 {
                break;
            }
            let cut = middle(end, beyond);
            match fails(&[if is_start { cut..stretch.end } else { stretch.start..cut }])? {
                Some(shorter) => (stretch, found) = shorter,
                None => beyond = cut,
            }
        }
    }
    Ok(Some(found))
}

impl<'a, 'b> CutPoints<'a, 'b> {
    fn new(search: &'b LayerSearch<'a>, visible: &'b [&'a str]) -> Self {
        let positions: std::collections::HashMap<&str, usize> =
            visible.iter().copied().zip(0..).collect();
        let mut last_reader = vec![0; visible.len()];
        for (at, value) in visible.iter().enumerate() {
            let reads = search.parts.part(&[value], |name| positions.contains_key(name)).reads;
            reads
                .iter()
                .filter_map(|name| positions.get(name))
                .for_each(|&read| last_reader[read] = at);
        }
        search
            .parts
            .model
            .outputs()
            .filter_map(|name| positions.get(name))
            .for_each(|&at| last_reader[at] = usize::MAX);
        Self { search, visible, last_reader }
    }

    /// The values from `before` that are still needed at `cut`.
    fn crossing(&self, before: Range<usize>, cut: usize) -> Vec<&'a str> {
        before.filter(|&at| self.last_reader[at] >= cut).map(|at| self.visible[at]).collect()
    }

    /// The first of these stretches that is wrong in one run that shows only their ends.
    fn first_wrong(
        &self,
        stretches: &[Range<usize>],
        check: &LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<Option<(Range<usize>, WrongLayer<'a>)>, Error> {
        let LayerSearch { parts, probe, .. } = self.search;
        self.search.now(format!("bisecting layers {stretches:?}"));
        let results = |stretch: &Range<usize>| self.crossing(stretch.clone(), stretch.end);
        let ends = stretches
            .iter()
            .flat_map(|stretch| [self.crossing(0..stretch.start, stretch.start), results(stretch)]);
        let shown: NamedValues<'a> = probe.show(&Vec::from_iter(ends.flatten()), parts, request)?;
        for stretch in stretches {
            let outputs = Vec::from_iter(
                results(stretch).into_iter().filter(|name| shown.contains_key(name)),
            );
            if outputs.is_empty() {
                continue;
            }
            let ratios =
                parts.trial(&outputs, &shown, |name| !outputs.contains(&name), check)?.ratios;
            for (value, _) in outputs.iter().zip(ratios).filter(|(_, ratio)| *ratio > 1.0) {
                let trial =
                    parts.trial(&[value], &shown, |name| !outputs.contains(&name), check)?;
                if trial.ratios[0] > 1.0 {
                    return Ok(Some((stretch.clone(), WrongLayer::new(value, trial, &shown))));
                }
            }
        }
        Ok(None)
    }
}
