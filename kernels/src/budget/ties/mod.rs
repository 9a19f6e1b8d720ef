//! Following the sides that a kernel has taken at the jumps that rounding may cross.
//!
//! The graph is run in other ways until one fits the kernel's outputs, which are then held to the budget of
//! that way. Ties whose effects never meet, such as two tokens' choices of an expert, are in different
//! groups and share those runs.

mod groups;
mod misfit;
mod search;

use crate::reference::exact::{Key, Tie, Walk};
use crate::rounding::Estimate;
use crate::{HostTensor, Result};
use groups::Groups;
use misfit::{Element, Misfit};
use search::Search;
use std::collections::HashMap;
use std::sync::Arc;

/// The ties of a graph on exact's own way.
pub(super) struct Ties {
    groups: Groups,
    searches: Vec<Search>,
}

impl Ties {
    /// The outputs on exact's own way, and the ties that it meets.
    pub fn find(walk: &Walk<'_>) -> Result<(Vec<Estimate>, Option<Self>)> {
        let (mut met, mut numbers, mut elements) = (vec![], HashMap::new(), vec![]);
        let outputs = walk.outputs(&mut |tie, flats| {
            let number = *numbers.entry(tie.key).or_insert(met.len());
            met.extend((number == met.len()).then_some(tie));
            elements.extend(flats.map(|flat| (tie.node, flat, number)));
            Some(0)
        })?;
        if met.is_empty() {
            return Ok((outputs, None));
        }
        let groups = Groups::of(walk.program, &elements, met.len());
        let mut members = vec![vec![]; groups.count()];
        for tie in met {
            members[groups.at(tie.node, tie.flat).expect("a tie is in a group")].push(tie);
        }
        let ties = Self { groups, searches: members.into_iter().map(Search::new).collect() };
        if ties.searches.iter().any(Search::is_blurred) {
            drop(outputs);
            return Ok((ties.run(walk, &mut ties.searches.clone())?, Some(ties)));
        }
        Ok((outputs, Some(ties)))
    }

    fn run(&self, walk: &Walk<'_>, searches: &mut [Search]) -> Result<Vec<Estimate>> {
        walk.outputs(&mut |tie, _| match self.groups.at(tie.node, tie.flat) {
            Some(group) => searches[group].choose(tie),
            None => Some(0),
        })
    }

    /// The outputs on the way that fits `results` best, unless those are `own`, which are on exact's.
    pub fn follow(
        &self,
        walk: &Walk<'_>,
        own: &[Arc<Estimate>],
        results: &[HostTensor],
    ) -> Result<Option<Vec<Estimate>>> {
        let values: Vec<Vec<f64>> = results.iter().map(HostTensor::to_f64_vec).collect();
        let misfits = |outputs: &mut dyn Iterator<Item = &Estimate>| {
            let mut misfits = vec![Misfit::default(); self.searches.len()];
            for (at, output) in outputs.enumerate() {
                for (flat, group) in self.groups.members(walk.program.outputs()[at]) {
                    let point = |x: &Estimate| (x.values()[flat], x.deviation(flat));
                    let element = Element {
                        result: values[at][flat],
                        dtype: results[at].dtype(),
                        own: point(&own[at]),
                    };
                    misfits[group].add(element.misfit(point(output)));
                }
            }
            misfits
        };
        let (mut searches, mut latest) =
            (self.searches.clone(), misfits(&mut own.iter().map(|x| &**x)));
        for _ in 0..walk.affordable_runs() {
            searches.iter_mut().zip(&latest).for_each(|(search, &misfit)| search.advance(misfit));
            if !searches.iter().any(Search::is_active) {
                break;
            }
            match self.run(walk, &mut searches) {
                Ok(outputs) => latest = misfits(&mut outputs.iter()),
                // An index is out of range in some group, which no kernel's result came from.
                Err(_) => latest.iter_mut().for_each(|misfit| misfit.add(Misfit::HOPELESS)),
            }
        }
        searches.iter_mut().for_each(Search::give_up);
        let is_same = |(now, before): (&Search, &Search)| now.is_unmoved() || before.is_blurred();
        if searches.iter().zip(&self.searches).all(is_same) {
            return Ok(None);
        }
        self.run(walk, &mut searches).map(Some)
    }
}
