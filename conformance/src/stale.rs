//! The test that each line of known failures gets, which fails once the line is out of date.

use crate::engine::SuiteEngine;
use crate::item::{self, SuiteItem, USUAL_GRAPHS, seed_in};
use crate::known::{KnownFailure, UsageCache};
use crate::random::{self, BEYOND_DENSE, RandomGraph};
use libtest_mimic::Failed;
use tensor_parity::__suite::TestEnding;
use tensor_parity::Verdict;

/// How many random graphs are searched to confirm a known failure such as `uses erf f64`, if no
/// test of a single operation confirms it.
const SEARCHED_GRAPHS: u64 = 2000;

/// Checks that the known failure `entry` is not out of date: runs the tests that it covers until
/// one fails, and returns an error if none does.
pub(crate) fn still_fails(
    engine: &SuiteEngine,
    entry: &KnownFailure,
    known: &[KnownFailure],
) -> Result<(), Failed> {
    let mut uses = UsageCache::new(std::slice::from_ref(entry));
    let singles = item::singles().filter(|&single| match entry.is_uses_line() {
        true => single.exists() && uses.matches(single),
        false => entry.matches_name(&SuiteItem::Single(single).to_string()) && single.exists(),
    });
    let seeds =
        seed_in(&entry.text).map_or_else(|| random::seeds(USUAL_GRAPHS), |seed| Ok(vec![seed]))?;
    let graphs = seeds.into_iter().map(SuiteItem::Random);
    let graphs = graphs.filter(|item| entry.matches_name(&item.to_string()));
    let fails = |item| matches!(engine.run(item, known, true), TestEnding::Failed(_));
    let named = singles.map(SuiteItem::Single).chain(graphs).map(fails);
    let failures = named.chain(graphs_that_use(engine, entry, known));

    let mut count = 0;
    if failures.inspect(|_| count += 1).any(|fails| fails) {
        return Ok(());
    }
    let KnownFailure { place, text, .. } = entry;
    Err(match count {
        0 if entry.is_uses_line() => format!(
            "{place}: `{text}` matches no test, and none of {SEARCHED_GRAPHS} random graphs that the other lines leave."
        ),
        0 => format!("{place}: `{text}` matches no test. A name there leaves out the engine's, `::{}`.", engine.name),
        _ => format!("{place}: `{text}` no longer fails, in any of the {count} tests that it lists. Remove that line."),
    }
    .into())
}

/// For each random graph that matches `entry`, a known failure such as `uses erf f64`, yields
/// whether the graph fails because of what that line lists. That is so if the graph fails, and
/// still matches the line when it is shrunk to a minimal failing one.
fn graphs_that_use(
    engine: &SuiteEngine,
    entry: &KnownFailure,
    known: &[KnownFailure],
) -> impl Iterator<Item = bool> {
    let is_free_of_others = |program: &_| {
        !known.iter().any(|other| other.text != entry.text && other.is_used_by(program))
    };
    let uses_it = |graph: &RandomGraph| entry.is_used_by(graph.case().program());
    let fails = |graph: &RandomGraph| {
        let verdict = graph.verdict(&engine.backend(), &engine.rule());
        verdict.is_some_and(|verdict| verdict > Verdict::Inconclusive)
    };
    let count = if entry.is_uses_line() { SEARCHED_GRAPHS } else { 0 };
    let seeds = (0..count).map(|at| at / 2 + at % 2 * BEYOND_DENSE);
    let graphs = seeds.filter_map(move |seed| RandomGraph::new(seed).keeping(is_free_of_others));
    graphs.filter(uses_it).map(move |graph| fails(&graph) && uses_it(&graph.shrunk(fails)))
}
