//! One of the runs that a test is made of, and its spelling in `PARITY_CASE`.

use super::Dim;
use super::stress::Stress;
use crate::config::options::Layout;
use tensor_parity_kernels::{Result, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scenario {
    pub seed: u64,
    /// The value of each `#[dim]` parameter.
    pub sizes: Vec<usize>,
    pub twist: Twist,
}

/// What is done to the inputs that the graph function made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Twist {
    None,
    Stress(Stress),
    Layout(Layout),
}

impl Scenario {
    pub fn plain(seed: u64, sizes: Vec<usize>) -> Self {
        Self { seed, sizes, twist: Twist::None }
    }

    /// Such as `n=33,stress=large_mean.0`. The seed has a variable of its own.
    pub fn spell(&self, dims: &[Dim]) -> String {
        let mut parts: Vec<String> = dims
            .iter()
            .zip(&self.sizes)
            .map(|(dim, size)| format!("{}={size}", dim.name))
            .collect();
        match self.twist {
            Twist::None if parts.is_empty() => parts.push("plain".to_owned()),
            Twist::None => {}
            Twist::Stress(stress) => parts.push(format!("stress={}", stress.spell())),
            Twist::Layout(layout) => parts.push(format!("layout={layout}")),
        }
        parts.join(",")
    }

    /// What a list in a report calls it: its family, its layout, or else its sizes or its seed.
    pub fn name(&self, dims: &[Dim]) -> String {
        match (self.twist, dims) {
            (Twist::Stress(stress), _) => stress.family().to_owned(),
            (Twist::Layout(layout), _) => layout.to_string(),
            (Twist::None, []) => format!("seed {}", self.seed),
            (Twist::None, dims) => self.spell(dims),
        }
    }

    /// The inverse of [`spell`](Self::spell).
    pub fn parse(text: &str, seed: u64, dims: &[Dim]) -> Result<Self> {
        let (mut sizes, mut twist) = (vec![None; dims.len()], Twist::None);
        for part in text.split(',').filter(|&part| part != "plain") {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let layout = Layout::ALL.iter().copied().find(|layout| layout.word() == value);
            match (
                dims.iter().position(|dim| dim.name == key),
                value.parse(),
                Stress::parse(value),
                layout,
            ) {
                (Some(at), Ok(size), ..) => {
                    let range = dims[at].range();
                    ensure!(
                        range.contains(&size),
                        "PARITY_CASE has {part:?}, but this test sweeps `{key}` over {range:?}"
                    );
                    sizes[at] = Some(size);
                }
                (_, _, Some(stress), _) if key == "stress" => twist = Twist::Stress(stress),
                (.., Some(layout)) if key == "layout" => twist = Twist::Layout(layout),
                _ => bail!(
                    "PARITY_CASE has {part:?}, which is no size, stress family or layout of this test"
                ),
            }
        }
        if let Some(missing) = sizes.iter().position(Option::is_none) {
            bail!("PARITY_CASE gives no size for `{}`", dims[missing].name);
        }
        Ok(Self { seed, sizes: sizes.into_iter().flatten().collect(), twist })
    }
}
