//! Describes one run of a test, and converts that description to and from the syntax of the
//! environment variable `PARITY_CASE`.

use super::Dim;
use super::stress::Stress;
use super::stress::recipe::Recipe;
use crate::Inputs;
use crate::config::options::Layout;
use std::collections::BTreeMap;
use tensor_parity_kernels::{Result, bail, ensure};

/// Everything that determines one run of a test: the seed, the sizes and the change to the inputs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scenario {
    pub seed: u64,
    /// The value of each `#[dim]` parameter.
    pub sizes: Vec<usize>,
    pub change: InputChange,
}

/// A change to the values or layouts of the inputs that the graph function created. The default
/// changes nothing, and a run with it is called plain.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct InputChange {
    /// How the search for failing inputs regenerates each input (its scale, offset and so on),
    /// keyed by input index. These are applied before `stress`.
    pub recipes: BTreeMap<usize, Recipe>,
    pub stress: Option<Stress>,
    /// The memory layout for every input whose entry in `recipes` does not set one.
    pub layout: Option<Layout>,
}

impl InputChange {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// A copy in which this input is regenerated as `recipe` says. The default `Recipe` changes
    /// nothing, and removes the input's entry.
    pub fn with_recipe(&self, input: usize, recipe: Recipe) -> Self {
        let all = self.recipes.clone().into_iter().chain([(input, recipe)]);
        Self { recipes: Self::from_iter(BTreeMap::from_iter(all)).recipes, ..self.clone() }
    }

    pub fn layout_of(&self, input: usize) -> Option<Layout> {
        self.recipes.get(&input).and_then(|recipe| recipe.layout).or(self.layout)
    }

    pub fn layouts(&self) -> impl Iterator<Item = Layout> {
        self.recipes.values().filter_map(|recipe| recipe.layout).chain(self.layout)
    }

    /// True if any input gets other values than the graph function gave it, so that the references
    /// must be computed again.
    pub fn changes_values(&self) -> bool {
        self.stress.is_some()
            || self.recipes.values().any(|recipe| recipe.changes_values())
            || self.layouts().any(|layout| layout == Layout::Broadcast)
    }

    /// Describes each part of the change for the `case` row of a report.
    pub fn describe(&self, inputs: &Inputs) -> Vec<String> {
        let recipe = |(&at, recipe): (&usize, &Recipe)| {
            let name = inputs.iter().nth(at).map_or("", |(name, _)| name);
            format!("input `{name}` {}", recipe.describe())
        };
        let stress = self.stress.map(|stress| format!("stress family {}", stress.describe(inputs)));
        let layout = self.layout.map(|layout| format!("layout `{layout}`"));
        self.recipes.iter().map(recipe).chain(stress).chain(layout).collect()
    }
}

impl From<Stress> for InputChange {
    fn from(stress: Stress) -> Self {
        Self { stress: Some(stress), ..Self::default() }
    }
}

impl From<Layout> for InputChange {
    fn from(layout: Layout) -> Self {
        Self { layout: Some(layout), ..Self::default() }
    }
}

impl FromIterator<(usize, Recipe)> for InputChange {
    fn from_iter<I: IntoIterator<Item = (usize, Recipe)>>(recipes: I) -> Self {
        let recipes = recipes.into_iter().filter(|(_, recipe)| *recipe != Recipe::default());
        Self { recipes: recipes.collect(), ..Self::default() }
    }
}

impl Scenario {
    pub fn plain(seed: u64, sizes: Vec<usize>) -> Self {
        Self { seed, sizes, change: InputChange::default() }
    }

    /// A scenario with the same seed and sizes, and another change to the inputs.
    pub fn with(&self, change: impl Into<InputChange>) -> Self {
        Self { change: change.into(), ..self.clone() }
    }

    /// The value of `PARITY_CASE` that selects this run, such as `n=33,stress=large_mean.0`. The
    /// seed is not included, since it goes in `PARITY_SEED`.
    pub fn encode(&self, dims: &[Dim]) -> String {
        let InputChange { recipes, stress, layout } = &self.change;
        let sizes = dims.iter().zip(&self.sizes).map(|(dim, size)| format!("{}={size}", dim.name));
        let parts: Vec<String> = sizes
            .chain(recipes.iter().map(|(at, recipe)| format!("input.{at}={recipe}")))
            .chain(stress.map(|stress| format!("stress={}", stress.encode())))
            .chain(layout.map(|layout| format!("layout={layout}")))
            .collect();
        if parts.is_empty() { "plain".to_owned() } else { parts.join(",") }
    }

    /// A short name for the lists of runs in a report. It is the first of these that applies: "the
    /// search" for inputs that the search for failures chose, the kind of stress input, the layout,
    /// the sizes, the seed.
    pub fn name(&self, dims: &[Dim]) -> String {
        match &self.change {
            InputChange { recipes, .. } if !recipes.is_empty() => "the search".to_owned(),
            InputChange { stress: Some(stress), .. } => stress.family().to_owned(),
            InputChange { layout: Some(layout), .. } => layout.to_string(),
            _ if dims.is_empty() => format!("seed {}", self.seed),
            _ => self.encode(dims),
        }
    }

    /// Parses a value of `PARITY_CASE`. This is the inverse of [`encode`](Self::encode).
    pub fn parse(text: &str, seed: u64, dims: &[Dim]) -> Result<Self> {
        let (mut sizes, mut change) = (vec![None; dims.len()], InputChange::default());
        for part in text.split(',').filter(|&part| part != "plain") {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let dim = dims.iter().position(|dim| dim.name == key);
            let input = key.strip_prefix("input.").and_then(|at| at.parse().ok());
            let layout = Layout::ALL.iter().copied().find(|layout| layout.word() == value);
            if let Some((at, size)) = dim.zip(value.parse().ok()) {
                let range = dims[at].range();
                ensure!(
                    range.contains(&size),
                    "PARITY_CASE has {part:?}, but this test sweeps `{key}` over {range:?}"
                );
                sizes[at] = Some(size);
            } else if let Some((at, recipe)) = input.zip(Recipe::parse(value)) {
                change.recipes.insert(at, recipe);
            } else if let ("stress", stress @ Some(_)) = (key, Stress::parse(value)) {
                change.stress = stress;
            } else if let ("layout", Some(_)) = (key, layout) {
                change.layout = layout;
            } else {
                bail!(
                    "PARITY_CASE has {part:?}, which is not a size, stress family or layout of this test"
                );
            }
        }
        if let Some(missing) = sizes.iter().position(Option::is_none) {
            bail!("PARITY_CASE gives no size for `{}`", dims[missing].name);
        }
        Ok(Self { seed, sizes: sizes.into_iter().flatten().collect(), change })
    }
}
