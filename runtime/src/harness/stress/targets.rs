//! The inputs of a case that stress may change.

use super::range::{InputContents, ValueRange};
use super::recipe::Recipe;
use crate::Inputs;
use crate::config::options::StressChoice;
use std::collections::BTreeMap;
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::{Error, Result};

/// When a report says which ranges stress kept the inputs in, it lists at most this many inputs.
const MAX_NAMED: usize = 8;

/// The range of values that stress may give each input, or `None` for an input that keeps its
/// values.
pub(in crate::harness) struct Targets(Vec<Option<ValueRange>>);

impl Targets {
    pub fn new(inputs: &Inputs, choice: StressChoice) -> Result<Self> {
        let range = |(at, tensor)| ValueRange::of(tensor, inputs.origin(at), inputs.is_mask(at));
        let mut ranges: Vec<_> = inputs.tensors().iter().enumerate().map(range).collect();
        for name in choice.fixed {
            let unknown = |error| Error::new(format_args!("`stress(fixed({name}))`: {error}"));
            ranges[inputs.require(name).map_err(unknown)?] = None;
        }
        Ok(Self(ranges))
    }

    pub(super) fn range(&self, input: usize) -> Option<ValueRange> {
        *self.0.get(input)?
    }

    /// The index and range of each input that stress may change.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, ValueRange)> {
        self.0.iter().enumerate().filter_map(|(at, range)| Some((at, (*range)?)))
    }

    /// The indices of the inputs that the search for failures may fill with any values within their
    /// ranges. This excludes `bool` masks and quantised inputs.
    pub fn free(&self) -> impl Iterator<Item = usize> {
        let is_free = |range: &ValueRange| {
            matches!(range.kind, InputContents::Numbers | InputContents::Biases)
        };
        self.iter().filter(move |(_, range)| is_free(range)).map(|(at, _)| at)
    }

    /// A copy of `inputs` in which each input with an entry in `recipes` is redrawn with the scale,
    /// offset and so on of that entry. Layouts are not applied.
    pub fn apply_recipes(
        &self,
        inputs: &Inputs,
        recipes: &BTreeMap<usize, Recipe>,
        seed: u64,
    ) -> Inputs {
        inputs.map(|at, tensor| match (recipes.get(&at), self.range(at)) {
            (Some(recipe), Some(range)) if recipe.changes_values() => {
                recipe.values(tensor, range, RandomStream::new(seed, &format!("recipe {at}")))
            }
            _ => tensor.clone(),
        })
    }

    /// Describes the ranges that stress keeps the inputs in, for a report, such as "`a` within (0,
    /// 1]". `None` if no input has a bounded range.
    pub fn describe_limits(&self, inputs: &Inputs) -> Option<String> {
        let limit = |((name, _), range): ((&str, _), &Option<ValueRange>)| {
            let range = range.filter(|range| range.is_confined())?;
            Some(format!("`{name}` within {range}"))
        };
        let limits: Vec<String> = inputs.iter().zip(&self.0).filter_map(limit).collect();
        match limits.len() {
            0 => None,
            1..=MAX_NAMED => Some(limits.join(", ")),
            count => {
                Some(format!("{} and {} more", limits[..MAX_NAMED].join(", "), count - MAX_NAMED))
            }
        }
    }
}
