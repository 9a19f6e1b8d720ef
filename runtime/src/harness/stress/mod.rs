//! The runs on hard input values that `stress` adds.

mod families;
pub(super) mod recipe;
mod span;
mod targets;

pub(super) use targets::Targets;

use crate::config::options::{Family, StressChoice};
use crate::{HostTensor, Inputs};
use families::{FamilyChange, scales, suits};
use span::InputContents;
use tensor_parity_kernels::tensor::quant;
use tensor_parity_kernels::tensor::random::RandomStream;

/// Beyond this many float inputs, the others only take part in the families for all at once.
pub(super) const MAX_INPUTS: usize = 8;

/// One family, on one float input or on all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stress {
    family: Family,
    input: Option<usize>,
}

impl Stress {
    /// Each chosen family on each input in turn, and those that redraw values on all inputs at once.
    pub fn all(targets: &Targets, choice: StressChoice) -> Vec<Self> {
        let of_family = |&family: &Family| {
            let change = FamilyChange::of(family);
            let suited = targets.iter().filter(|&(_, span)| suits(family, span)).count();
            let alone = targets.iter().take(MAX_INPUTS).map(|(at, _)| Some(at));
            let together = (change.goes_on_all() && suited > 1).then_some(None);
            alone.chain(together).map(move |input| Self { family, input })
        };
        let runs = Family::ALL.iter().flat_map(of_family);
        runs.filter(|run| run.is_chosen(choice) && run.has_effect(targets)).collect()
    }

    pub fn is_chosen(self, choice: StressChoice) -> bool {
        let is_among = |names: &[&str]| {
            names.contains(&self.family())
                || self.change().is_nonfinite() && names.contains(&"nonfinite")
        };
        choice.is_on
            && (choice.only.is_empty() || is_among(choice.only))
            && !is_among(choice.except)
    }

    /// Whether there are inputs that it can be run on.
    pub fn has_effect(self, targets: &Targets) -> bool {
        let mut suited = targets.iter().filter(|&(_, span)| suits(self.family, span));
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

    /// Such as "`large_mean` in input `x`".
    pub fn describe(self, inputs: &Inputs) -> String {
        let name = self
            .input
            .and_then(|at| inputs.iter().nth(at))
            .map(|(name, _)| format!("input `{name}`"));
        format!("`{}` in {}", self.family(), name.as_deref().unwrap_or("all inputs"))
    }

    /// The input goes by its position, which needs no quoting in a shell.
    pub fn spell(self) -> String {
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

    pub fn apply(self, inputs: &Inputs, targets: &Targets, seed: u64) -> Inputs {
        // The blocks of a quantised input come after its values.
        let mut blocks = None;
        inputs.map(|at, tensor| {
            let Some(span) = targets.span(at) else {
                return blocks.take().unwrap_or_else(|| tensor.clone());
            };
            let is_aimed_at = self.input.is_none_or(|input| input == at);
            let change = match is_aimed_at {
                true => suits(self.family, span).then(|| self.change()),
                false => self
                    .change()
                    .of_others()
                    .filter(|_| matches!(span.holds, InputContents::Numbers)),
            };
            let Some(change) = change else { return tensor.clone() };
            let stream = RandomStream::new(seed, &format!("{} {at}", self.family()));
            if let (InputContents::Blocks(quant), Some(scales)) = (span.holds, scales(self.family))
            {
                let packed = quant::random(quant, tensor.shape(), scales, stream)
                    .expect("the shape had blocks before");
                blocks = Some(packed.blocks().clone());
                return packed.values();
            }
            HostTensor::from_f64(change.apply(tensor, span, stream), tensor.shape(), tensor.dtype())
        })
    }
}
