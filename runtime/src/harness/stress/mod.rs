//! The option `stress`, which reruns a test on input values that are numerically hard.
//!
//! A stress family is one named kind of hard values, such as `large_mean` or `nan_start`. A recipe
//! is a combination of scale, offset and other properties that the search in `explore` chooses.

mod families;
mod range;
pub(super) mod recipe;
mod targets;

pub(super) use targets::Targets;

use crate::config::options::{Family, StressChoice};
use crate::{HostTensor, Inputs};
use families::{FamilyChange, scales, suits};
use range::InputContents;
use tensor_parity_kernels::tensor::quant;
use tensor_parity_kernels::tensor::random::RandomStream;

/// Stress tests change one input at a time, but only for the first this many inputs that may be
/// changed. Later inputs are changed only in the runs that change all inputs at once.
pub(super) const MAX_INPUTS: usize = 8;

/// One stress run: a kind of hard values (`family`) that is given to the input with index `input`,
/// or to all inputs if that is `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stress {
    family: Family,
    input: Option<usize>,
}

impl Stress {
    /// All stress runs of a test. Each family (kind of hard values) that `choice` selects runs on
    /// each suitable input in turn. Families for which [`FamilyChange::runs_on_all`] is true also
    /// run on all inputs at once.
    pub fn all(targets: &Targets, choice: StressChoice) -> Vec<Self> {
        let of_family = |&family: &Family| {
            let change = FamilyChange::of(family);
            let suited = targets.iter().filter(|&(_, range)| suits(family, range)).count();
            let alone = targets.iter().take(MAX_INPUTS).map(|(at, _)| Some(at));
            let together = (change.runs_on_all() && suited > 1).then_some(None);
            alone.chain(together).map(move |input| Self { family, input })
        };
        let runs = Family::ALL.iter().flat_map(of_family);
        runs.filter(|run| run.is_chosen(choice) && run.has_effect(targets)).collect()
    }

    /// True if the test's `stress(only(..), except(..))` selects this run's kind of hard values.
    pub fn is_chosen(self, choice: StressChoice) -> bool {
        let is_among = |names: &[&str]| {
            names.contains(&self.family())
                || self.change().is_nonfinite() && names.contains(&"nonfinite")
        };
        choice.is_on
            && (choice.only.is_empty() || is_among(choice.only))
            && !is_among(choice.except)
    }

    /// True if this run's hard values suit the input that it changes, or at least one input if it
    /// changes all. `opposite_signs` also needs a second input.
    pub fn has_effect(self, targets: &Targets) -> bool {
        let mut suited = targets.iter().filter(|&(_, range)| suits(self.family, range));
        let has_others = || targets.iter().nth(1).is_some();
        match (self.change(), self.input) {
            (FamilyChange::Oppose, None) => false,
            (FamilyChange::Oppose, Some(input)) => {
                suited.any(|(at, _)| at == input) && has_others()
            }
            (_, Some(input)) => suited.any(|(at, _)| at == input),
            (_, None) => suited.next().is_some(),
        }
    }

    pub fn family(self) -> &'static str {
        self.family.word()
    }

    fn change(self) -> FamilyChange {
        FamilyChange::of(self.family)
    }

    /// Describes the run for a report, such as "`large_mean` in input `x`".
    pub fn describe(self, inputs: &Inputs) -> String {
        let input = self.input.and_then(|at| inputs.iter().nth(at));
        let name = input.map(|(name, _)| format!("input `{name}`"));
        format!("`{}` in {}", self.family(), name.as_deref().unwrap_or("all inputs"))
    }

    /// The run as it is written in `PARITY_CASE`, such as `large_mean.0`. The input is given by its
    /// index, which unlike a name needs no quoting in a shell.
    pub fn encode(self) -> String {
        self.input.map_or(self.family().to_owned(), |at| format!("{}.{at}", self.family()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (name, input) =
            text.split_once('.').map_or((text, None), |(name, at)| (name, Some(at)));
        Some(Self {
            family: *Family::ALL.iter().find(|family| family.word() == name)?,
            input: input.map(str::parse).transpose().ok()?,
        })
    }

    /// A copy of `inputs` with this run's hard values.
    pub fn apply(self, inputs: &Inputs, targets: &Targets, seed: u64) -> Inputs {
        // A quantised input is two consecutive tensors: the dequantised values and then the packed
        // blocks. This carries the new blocks from the first to the second.
        let mut blocks = None;
        inputs.map(|at, tensor| {
            let Some(range) = targets.range(at) else {
                return blocks.take().unwrap_or_else(|| tensor.clone());
            };
            let change = match self.input.is_none_or(|input| input == at) {
                true => suits(self.family, range).then(|| self.change()),
                false => {
                    self.change().for_others().filter(|_| range.kind == InputContents::Numbers)
                }
            };
            let Some(change) = change else { return tensor.clone() };
            let stream = RandomStream::new(seed, &format!("{} {at}", self.family()));
            if let (InputContents::Blocks(quant), Some(scales)) = (range.kind, scales(self.family))
            {
                let packed = quant::random(quant, tensor.shape(), scales, stream)
                    .expect("the shape had blocks before");
                blocks = Some(packed.blocks().clone());
                return packed.values();
            }
            let values = change.apply(tensor, range, stream);
            HostTensor::from_f64(values, tensor.shape(), tensor.dtype())
        })
    }
}
