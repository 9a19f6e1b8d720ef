//! Which nodes a conversion to half precision has to leave in f32.
//!
//! The model runs node by node, once as it is and once with its values rounded. Where the two part, that node is kept
//! in f32, and then those before it, until they meet again.

use super::layers::LayerSearch;
use super::parts::{NamedValues, SubgraphJudge};
use std::collections::BTreeSet;
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{DType, Eager, Error, Request};

struct HalfPrecisionSimulation<'a> {
    parts: &'a SubgraphJudge<'a>,
    check: &'a LayerCheck,
    /// The positions of the nodes that stay in f32.
    kept: BTreeSet<usize>,
    plain: NamedValues<'a>,
    /// The conversion's values, before they are stored.
    converted: NamedValues<'a>,
}

pub(super) fn add(
    search: &LayerSearch<'_>,
    dtype: DType,
    check: &mut LayerCheck,
    request: &mut Request<'_>,
) -> Result<(), Error> {
    let (parts, (kept, plain, converted)) = (search.parts, Default::default());
    let mut simulation = HalfPrecisionSimulation { parts, check, kept, plain, converted };
    let mut reason = None;
    for (done, &value) in parts.computed.iter().enumerate() {
        search.now(format!("trying layer {} of {} in {dtype}", done + 1, parts.computed.len()));
        let damage = simulation.step(value)?;
        reason = reason.or(damage.map(|damage| (parts.writer(value).label(), damage)));
    }
    let Some((first, damage)) = reason else { return Ok(()) };
    let nodes = Vec::from_iter(simulation.kept.iter().map(|&at| parts.flow.nodes[at]));
    let names = Vec::from_iter(nodes.iter().map(|node| node.label()));
    let how = if damage.is_finite() { "loses its digits" } else { "overflows" };
    let reason =
        format!("`{first}` is the first that {how} in {dtype}. `keep_f32.json` lists them");
    check.keep_f32(&names, &search.positions(&nodes, request), &reason);
    request.attach("keep_f32.json", serde_json::Value::from(names).to_string());
    Ok(())
}

impl<'a> HalfPrecisionSimulation<'a> {
    /// Computes a value both ways, and keeps what it needs. Gives its damage if it had any.
    fn step(&mut self, value: &'a str) -> Result<Option<f64>, Error> {
        let part = self.parts.part(&[value], |name| self.plain.contains_key(name));
        self.plain.insert(
            value,
            self.parts.case(&part, &[value], &self.plain)?.outputs_of(&Eager)?.remove(0),
        );
        self.convert(value)?;
        let found = self.damage(value);
        let (mut ring, mut redone) = (vec![value], BTreeSet::new());
        while self.damage(value).is_some() && !ring.is_empty() {
            redone.extend(ring.iter().map(|&name| (self.parts.flow.writers[name], name)));
            self.kept.extend(redone.iter().map(|&(at, _)| at));
            redone.iter().try_for_each(|&(_, name)| self.convert(name))?;
            let is_new = |name: &&str| {
                self.plain.contains_key(name)
                    && !redone.contains(&(self.parts.flow.writers[name], *name))
            };
            let before = Vec::from_iter(
                ring.iter()
                    .flat_map(|&name| {
                        self.parts.part(&[name], |name| self.plain.contains_key(name)).reads
                    })
                    .filter(is_new),
            );
            // A value that the narrow type ruins is the likely cause, and else any may be.
            let is_ruined = |name: &&str| {
                self.check
                    .conversion_loss(
                        &self.check.converted(&self.converted[name]),
                        &self.plain[name],
                    )
                    .is_some()
            };
            ring = if before.iter().any(is_ruined) {
                before.iter().copied().filter(is_ruined).collect()
            } else {
                before
            };
        }
        Ok(found)
    }

    fn is_kept(&self, value: &str) -> bool {
        self.parts.flow.writers.get(value).is_some_and(|at| self.kept.contains(at))
    }

    fn damage(&self, value: &str) -> Option<f64> {
        let x = &self.converted[value];
        let stored = if self.is_kept(value) { x.clone() } else { self.check.converted(x) };
        self.check.conversion_loss(&stored, &self.plain[value])
    }

    fn convert(&mut self, value: &'a str) -> Result<(), Error> {
        let SubgraphJudge { inputs, constants, .. } = self.parts;
        let part = self.parts.part(&[value], |name| self.plain.contains_key(name));
        let operand = |&name: &&'a str| {
            let x = self.converted.get(name).or(inputs.get(name)).or(constants.get(name))?;
            let stays =
                self.is_kept(value) && (self.is_kept(name) || !self.converted.contains_key(name));
            Some((name, if stays { x.clone() } else { self.check.converted(x) }))
        };
        let result = match self.plain[value].dtype().is_float() {
            true => self
                .parts
                .case(&part, &[value], &part.reads.iter().filter_map(operand).collect())?
                .outputs_of(&Eager)?
                .remove(0),
            false => self.plain[value].clone(),
        };
        self.converted.insert(value, result);
        Ok(())
    }
}
