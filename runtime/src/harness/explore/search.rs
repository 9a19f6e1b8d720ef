//! Searches for failing inputs by varying scale, offset, sign, repeated values, layout and sizes
//! together.
//!
//! The search first tries the most extreme values of each input. It then makes random runs, and
//! finally hill-climbs by mutating the run that has come nearest to failing. It is seeded, so a
//! test makes the same runs every time.

use super::{Attempt, Explorer};
use crate::DType;
use crate::config::options::{Family, Layout};
use crate::harness::scenario::{InputChange, Scenario};
use crate::harness::sizes;
use crate::harness::stress::recipe::{Recipe, Sign, TAIL_POWER, exponents};
use crate::harness::stress::{MAX_INPUTS, Stress, Targets};
use std::ops::ControlFlow;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::tensor::random::RandomStream;

/// How many random runs and hill-climbing runs the search for failing inputs makes, for each
/// combination of sizes that is stress-tested. Together they are about as many as the fixed stress
/// runs on one input.
const DRAWS: usize = 10;
const CLIMBS: usize = 6;
/// When the search for failing inputs draws a random scale, half of the time its base-2 exponent
/// has at most this magnitude, since most real data lies in that range.
const USUAL_POWERS: i32 = 12;
/// When the search for failing inputs fills an input with repeated values, it picks the number of
/// distinct values from these.
const TIES: [u32; 3] = [1, 2, 5];

/// The result of a step of the search for failing inputs. `Break` holds the first failing run,
/// which ends the search.
type SearchFlow<T = ()> = ControlFlow<Box<Attempt>, T>;

/// The changes to a test's inputs that its options permit while searching for a failure.
pub(super) struct SearchSpace {
    /// The index and dtype of each input whose values may change.
    free: Vec<(usize, DType)>,
    /// The number of the graph's inputs. The search may give each a layout of its own.
    inputs: usize,
    layouts: &'static [Layout],
    families: Vec<Stress>,
    /// The kinds of hard values that the test excludes with `stress(except(..))`. The search must
    /// avoid similar values too.
    excepted: Vec<Family>,
}

impl SearchSpace {
    /// True if the test's options permit the values that `change` generates for each input.
    pub fn allows(&self, change: &InputChange) -> bool {
        let is_allowed =
            |(&at, recipe): (&usize, &Recipe)| match self.free.iter().find(|free| free.0 == at) {
                Some(&(_, dtype)) => {
                    !recipe.resembles(dtype).iter().any(|like| self.excepted.contains(like))
                }
                None => at < self.inputs && !recipe.changes_values(),
            };
        let changes_values = |recipe: &&Recipe| recipe.changes_values();
        let sign = |recipe: &Recipe| recipe.offset.map(|(sign, _)| sign);
        let signs: Vec<_> = change.recipes.values().filter(changes_values).map(sign).collect();
        let is_opposed = signs.contains(&Some(Sign::Plus)) && signs.contains(&Some(Sign::Minus));
        change.recipes.iter().all(is_allowed)
            && !(is_opposed && self.excepted.contains(&Family::OppositeSigns))
    }

    /// Redraws one random property in `recipe`, which says how to generate the input with index
    /// `at`: its layout, sign, number of distinct values, offset or scale.
    fn mutated(&self, at: usize, mut recipe: Recipe, random: &mut RandomStream) -> Recipe {
        let sign = [Sign::Plus, Sign::Minus][random.below(2)];
        let free = self.free.iter().find(|free| free.0 == at);
        match (random.below(6), free) {
            (0, _) | (_, None) if !self.layouts.is_empty() => {
                recipe.layout = Some(pick(self.layouts, random))
            }
            (_, None) => {}
            (1, _) => recipe.sign = Some(sign),
            (2, _) => recipe.ties = Some(pick(&TIES, random)),
            (3, Some(&(_, dtype))) => {
                // An offset is hard for a kernel if the spread around it is smaller, but still
                // large enough for the dtype to resolve.
                let above = 1 + random.below(USUAL_POWERS as usize) as i32;
                let power = (recipe.scale.unwrap_or(0) + above).min(*exponents(dtype).end());
                recipe.offset = Some((sign, power));
            }
            (_, Some(&(_, dtype))) => {
                let (least, most) = exponents(dtype).into_inner();
                let reach = if random.below(2) == 0 { USUAL_POWERS } else { i32::MAX };
                let (least, most) = (least.max(-reach), (most - TAIL_POWER).min(reach));
                recipe.scale = Some(least + random.below((most - least + 1) as usize) as i32);
            }
        }
        recipe
    }

    /// Picks one of the graph's inputs at random, and returns `change` with one property of that
    /// input redrawn, such as its scale or layout. Returns `change` unmodified if the test's
    /// options forbid the new combination.
    fn step(&self, change: &InputChange, random: &mut RandomStream) -> InputChange {
        let at = match self.free.is_empty() || !self.layouts.is_empty() && random.below(4) == 0 {
            true => random.below(self.inputs),
            false => pick(&self.free, random).0,
        };
        let recipe = self.mutated(at, change.recipes.get(&at).copied().unwrap_or_default(), random);
        let next = change.with_recipe(at, recipe);
        if self.allows(&next) { next } else { change.clone() }
    }

    /// A random change to the inputs, made by redrawing several of their properties. In a quarter
    /// of the draws it starts from one of the fixed stress runs.
    fn draw(&self, random: &mut RandomStream) -> InputChange {
        let has_family = !self.families.is_empty() && random.below(4) == 0;
        let start =
            if has_family { pick(&self.families, random).into() } else { InputChange::default() };
        let steps = 2 + random.below(2 * self.inputs.min(MAX_INPUTS));
        (0..steps).fold(start, |change, _| self.step(&change, random))
    }
}

fn pick<T: Clone>(choices: &[T], random: &mut RandomStream) -> T {
    choices[random.below(choices.len())].clone()
}

impl Explorer<'_> {
    /// The changes that the search for failures may make to the inputs, at the seed and sizes of
    /// `plain`.
    pub(super) fn space(&mut self, plain: &Scenario) -> Result<SearchSpace> {
        let (case, choice) = (self.plain_case(plain)?, self.stress);
        let (targets, tensors) = (Targets::new(case.inputs(), choice)?, case.inputs().tensors());
        let free = targets.free().filter(|_| choice.is_on && choice.only.is_empty());
        let is_excepted = |family: &Family| choice.except.contains(&family.word());
        Ok(SearchSpace {
            free: free.map(|at| (at, tensors[at].dtype())).collect(),
            inputs: tensors.len(),
            layouts: self.layouts,
            families: Stress::all(&targets, choice),
            excepted: Family::ALL.iter().copied().filter(is_excepted).collect(),
        })
    }

    /// Searches for input values and layouts on which the test fails, and returns the first failing
    /// run.
    pub(super) fn search(&mut self, seed: u64) -> Result<Option<Attempt>> {
        let usual = sizes::representatives(self.test.dims);
        let small = Scenario::plain(seed, usual[0].clone());
        let space = self.space(&small)?;
        if space.free.is_empty() && (space.layouts.is_empty() || space.inputs < 2) {
            return Ok(None);
        }
        let mut flow = || {
            self.probe_extremes(&small, &space)?;
            self.random_search(seed, &space, usual.len())
        };
        Ok(flow().break_value().map(|attempt| *attempt))
    }

    /// Runs `scenario`, and breaks if it fails. Otherwise continues with true if the run passed,
    /// and with false if it could not be judged.
    fn probe(&mut self, scenario: Scenario) -> SearchFlow<bool> {
        match self.consider(scenario) {
            Some(attempt) if attempt.fails() => SearchFlow::Break(Box::new(attempt)),
            unjudged => SearchFlow::Continue(unjudged.is_none()),
        }
    }

    /// Gives each input the largest and the smallest values that can still be judged. This exposes
    /// any finite constant that a kernel uses in place of infinity or zero, whatever its value.
    fn probe_extremes(&mut self, plain: &Scenario, space: &SearchSpace) -> SearchFlow {
        for &(at, dtype) in space.free.iter().take(MAX_INPUTS) {
            let (least, most) = exponents(dtype).into_inner();
            let alone = |recipe| InputChange::from_iter([(at, recipe)]);
            let shifted = |sign, power| Recipe { offset: Some((sign, power)), ..Recipe::default() };
            let constant = |sign, power| Recipe { ties: Some(1), ..shifted(sign, power) };
            let scaled = |power| alone(Recipe { scale: Some(power), ..Recipe::default() });
            for sign in [Sign::Minus, Sign::Plus] {
                self.probe_limit(plain, space, most, &|power| alone(shifted(sign, power)))?;
            }
            self.probe_limit(plain, space, most - TAIL_POWER, &scaled)?;
            self.probe_limit(plain, space, least + TAIL_POWER, &scaled)?;
            // The product with the next input is most negative if both are large and of opposite
            // signs. Powers of two keep that product exact.
            let next = space.free.iter().find(|next| next.0 > at && next.1 == dtype);
            if let Some(&(next, _)) = next {
                let opposed = |power| {
                    alone(constant(Sign::Minus, power))
                        .with_recipe(next, constant(Sign::Plus, power))
                };
                self.probe_limit(plain, space, most - 1, &opposed)?;
            }
        }
        SearchFlow::Continue(())
    }

    /// Runs the test on the extreme inputs `change(exponent)`, at the permitted base-2 exponent
    /// nearest to `end`. If that run cannot be judged, as when the reference overflows too, bisects
    /// between 0 and that exponent for the most extreme run that can.
    fn probe_limit(
        &mut self,
        plain: &Scenario,
        space: &SearchSpace,
        end: i32,
        change: &dyn Fn(i32) -> InputChange,
    ) -> SearchFlow {
        /// The number of bisection steps, each of which costs a run. This many get within an eighth
        /// of the dtype's exponent range.
        const HALVINGS: usize = 4;
        let mut inward = (0..=end.abs()).rev().map(|power| power * end.signum());
        let Some(end) = inward.find(|&power| space.allows(&change(power))) else {
            return SearchFlow::Continue(());
        };
        if self.probe(plain.with(change(end)))? {
            return SearchFlow::Continue(());
        }
        let (mut judged, mut unjudged) = (0, end);
        for _ in 0..HALVINGS {
            let middle = i32::midpoint(judged, unjudged);
            if middle == judged || !space.allows(&change(middle)) {
                break;
            }
            let is_judged = self.probe(plain.with(change(middle)))?;
            if is_judged { judged = middle } else { unjudged = middle }
        }
        SearchFlow::Continue(())
    }

    /// Runs the test on random inputs, and then on mutations of the run that has come nearest to
    /// failing. `rounds` multiplies the number of runs of both kinds.
    fn random_search(&mut self, seed: u64, space: &SearchSpace, rounds: usize) -> SearchFlow {
        let (mut random, runs) = (RandomStream::new(seed, "search"), rounds * (DRAWS + CLIMBS));
        let (mut all, mut tried) = (sizes::combinations(self.test.dims), vec![]);
        let smallest = self.work.cost(&all[0]);
        all.retain(|sizes| self.work.cost(sizes) <= smallest.max(self.work.left() / runs));
        for run in 0..runs {
            let sizes = pick(&all, &mut random);
            let tightest = self.tightest.as_ref().map(|(_, run)| &run.scenario);
            let scenario = match tightest.filter(|_| run >= rounds * DRAWS) {
                None => Scenario { seed, sizes, change: space.draw(&mut random) },
                Some(from) if all.contains(&from.sizes) && random.below(4) > 0 => {
                    from.with(space.step(&from.change, &mut random))
                }
                Some(from) => {
                    Scenario { sizes, ..from.with(space.step(&from.change, &mut random)) }
                }
            };
            if scenario.change.recipes.is_empty() || tried.contains(&scenario) {
                continue;
            }
            tried.push(scenario.clone());
            if self.can_afford(&scenario) {
                self.probe(scenario)?;
            }
        }
        SearchFlow::Continue(())
    }

    /// Simplifies the failing inputs that the search found, keeping the verdict. It undoes each
    /// change to the inputs that the failure does not need, and then bisects for the least extreme
    /// scales and offsets.
    pub(super) fn simplified(&mut self, mut attempt: Attempt) -> Attempt {
        let verdict = attempt.judgement.verdict();
        let mut fails_with = |from: &mut Attempt, change: InputChange| {
            let other = self.attempt(from.scenario.with(change));
            (other.fails() && other.judgement.verdict() == verdict).then(|| *from = other).is_some()
        };
        while simpler(&attempt.scenario.change)
            .into_iter()
            .any(|change| fails_with(&mut attempt, change))
        {}

        let found = attempt.scenario.change.clone();
        let (mut low, mut high) = (0, largest_power(&found));
        while high - low > 1 {
            let middle = i32::midpoint(low, high);
            let fails = fails_with(&mut attempt, with_powers_up_to(&found, middle));
            if fails { high = middle } else { low = middle }
        }
        attempt
    }
}

/// Every way to undo one part of a change to the inputs: its stress values, its layout, all that it
/// does to one input, or one property of one input such as the scale.
fn simpler(change: &InputChange) -> Vec<InputChange> {
    let mut all = vec![
        InputChange { stress: None, ..change.clone() },
        InputChange { layout: None, ..change.clone() },
    ];
    for (&at, recipe) in &change.recipes {
        let others = [Recipe::default()].into_iter().chain(recipe.simpler());
        all.extend(others.map(|other| change.with_recipe(at, other)));
    }
    all.retain(|other| other != change);
    all.dedup();
    all
}

/// The largest magnitude of the base-2 exponent of any scale or offset that `change` gives an
/// input.
fn largest_power(change: &InputChange) -> i32 {
    let powers = |recipe: &Recipe| [recipe.scale, recipe.offset.map(|(_, power)| power)];
    change.recipes.values().flat_map(powers).flatten().map(i32::abs).max().unwrap_or(0)
}

/// A copy of `change` with the base-2 exponent of each input's scale and offset clamped to
/// `-most..=most`.
fn with_powers_up_to(change: &InputChange, most: i32) -> InputChange {
    let mut milder = change.clone();
    for Recipe { scale, offset, .. } in milder.recipes.values_mut() {
        let powers = scale.iter_mut().chain(offset.iter_mut().map(|(_, power)| power));
        powers.for_each(|power| *power = (*power).clamp(-most, most));
    }
    milder
}
