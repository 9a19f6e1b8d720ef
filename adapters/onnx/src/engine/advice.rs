//! Finds the nodes that a conversion of the model to half precision has to keep in f32.
//!
//! The model is run node by node, once unchanged and once with its values rounded to 16 bits. Where
//! the two runs diverge, that node is kept in f32, and then the nodes before it, until they agree.

use super::layers::LayerSearch;
use super::parts::{NamedValues, SubgraphJudge};
use crate::order::Subgraph;
use std::collections::BTreeSet;
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{DType, Eager, Error, Request};

struct HalfPrecisionSimulation<'a> {
    judge: &'a SubgraphJudge<'a>,
    check: &'a LayerCheck,
    /// The nodes that stay in f32, as indices into the model's topologically sorted nodes.
    kept: BTreeSet<usize>,
    /// The values of the unchanged model.
    plain: NamedValues<'a>,
    /// The values of the model in half precision, each before it is rounded to 16 bits for storing.
    converted: NamedValues<'a>,
}

/// Simulates a conversion of the model to the 16-bit `dtype`, and lists in the report any nodes
/// that must stay in f32.
pub(super) fn add(
    search: &LayerSearch<'_>,
    dtype: DType,
    check: &mut LayerCheck,
    request: &Request<'_>,
) -> Result<(), Error> {
    let (judge, (kept, plain, converted)) = (search.judge, Default::default());
    let mut simulation = HalfPrecisionSimulation { judge, check, kept, plain, converted };
    let (layers, mut reason) = (judge.computed.len(), None);
    for (done, &value) in judge.computed.iter().enumerate() {
        search.set_stage(format!("trying layer {} of {layers} in {dtype}", done + 1));
        let loss = simulation.step(value)?;
        reason = reason.or(loss.map(|loss| (judge.writer(value).label(), loss)));
    }
    let Some((first, loss)) = reason else { return Ok(()) };
    let nodes = Vec::from_iter(simulation.kept.iter().map(|&at| judge.sorted.nodes[at]));
    let names = Vec::from_iter(nodes.iter().map(|node| node.label()));
    let how = if loss.is_finite() { "loses its digits" } else { "overflows" };
    let why = format!("`{first}` is the first that {how} in {dtype}. `keep_f32.json` lists them");
    check.keep_f32(&names, &search.positions(&nodes, request), &why);
    check.attach("keep_f32.json", serde_json::Value::from(names).to_string());
    Ok(())
}

impl<'a> HalfPrecisionSimulation<'a> {
    /// Computes `value` in the unchanged and in the 16-bit model. While the two disagree, it keeps
    /// more nodes in f32, going back from the value's own. Returns the value's [`loss`](Self::loss)
    /// from before that.
    fn step(&mut self, value: &'a str) -> Result<Option<f64>, Error> {
        let case = self.judge.case(&self.part(value), &[value], &self.plain)?;
        self.plain.insert(value, case.outputs_of(&Eager)?.remove(0));
        self.convert(value)?;
        let (first_loss, writers) = (self.loss(value), &self.judge.sorted.writers);
        let (mut frontier, mut redone) = (vec![value], BTreeSet::new());
        while self.loss(value).is_some() && !frontier.is_empty() {
            redone.extend(frontier.iter().map(|&name| (writers[name], name)));
            self.kept.extend(redone.iter().map(|&(at, _)| at));
            redone.iter().try_for_each(|&(_, name)| self.convert(name))?;
            frontier = frontier.iter().flat_map(|name| self.part(name).reads).collect();
            frontier.retain(|name| self.plain.contains_key(name));
            frontier.retain(|&name| !redone.contains(&(writers[name], name)));
            // An operand that is far off in 16 bits is the likely cause of this value's error, so
            // follow only such operands. If there is none, follow them all.
            let is_ruined = |name: &&str| {
                let stored = self.check.converted(&self.converted[name]);
                self.check.conversion_loss(&stored, &self.plain[name]).is_some()
            };
            if frontier.iter().any(is_ruined) {
                frontier.retain(is_ruined);
            }
        }
        Ok(first_loss)
    }

    /// The subgraph that computes `value` from the values that are already computed.
    fn part(&self, value: &str) -> Subgraph<'a> {
        self.judge.part(&[value], |name| self.plain.contains_key(name))
    }

    fn is_kept(&self, value: &str) -> bool {
        self.judge.sorted.writers.get(value).is_some_and(|at| self.kept.contains(at))
    }

    /// The relative error of `value` as the 16-bit model stores it, or `None` unless that is far
    /// more than rounding to 16 bits should cause. An overflow gives infinity.
    fn loss(&self, value: &str) -> Option<f64> {
        let x = &self.converted[value];
        let stored = if self.is_kept(value) { x.clone() } else { self.check.converted(x) };
        self.check.conversion_loss(&stored, &self.plain[value])
    }

    /// Computes `value` as the 16-bit model does. Its operands are rounded to 16 bits, except that
    /// a node which stays in f32 reads inputs, weights and the results of other such nodes
    /// unrounded.
    fn convert(&mut self, value: &'a str) -> Result<(), Error> {
        let SubgraphJudge { inputs, constants, .. } = self.judge;
        let operand = |&name: &&'a str| {
            let x = self.converted.get(name).or(inputs.get(name)).or(constants.get(name))?;
            let stays =
                self.is_kept(value) && (self.is_kept(name) || !self.converted.contains_key(name));
            Some((name, if stays { x.clone() } else { self.check.converted(x) }))
        };
        let mut result = self.plain[value].clone();
        if result.dtype().is_float() {
            let part = self.part(value);
            let operands = part.reads.iter().filter_map(operand).collect();
            result = self.judge.case(&part, &[value], &operands)?.outputs_of(&Eager)?.remove(0);
        }
        self.converted.insert(value, result);
        Ok(())
    }
}
