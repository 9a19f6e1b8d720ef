//! The test program: which tests there are, and which of them are known to fail.

use crate::engine::Engine;
use crate::item::{self, Item, Single};
use crate::known::{self, Entry};
use crate::random::{self, RandomGraph};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::collections::HashMap;
use std::process::ExitCode;
use tensor_parity::__private::Ending;
use tensor_parity::{Case, Error, Verdict};

/// The random graphs that run unless `PARITY_GRAPHS` names others.
const USUAL_GRAPHS: u64 = 200;
/// The random graphs among which a failure is sought for a `uses` line that no single operation shows.
const SEARCHED_GRAPHS: u64 = 2000;

pub fn main(engines: Vec<Engine>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // A fork would copy any lock that another test holds.
    if engines.iter().any(|engine| engine.is_isolated) {
        arguments.test_threads = Some(1);
    }
    let filter = arguments.filter.clone().unwrap_or_default();
    let all: Result<Vec<Vec<Trial>>, Error> =
        engines.leak().iter().map(|engine| trials(engine, &filter)).collect();
    match all {
        Ok(all) => libtest_mimic::run(&arguments, all.into_iter().flatten().collect()).exit_code(),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The seed in a name such as `random::17`.
fn seed_in(name: &str) -> Option<u64> {
    name.strip_prefix("random::")?.split("::").next()?.parse::<u32>().ok().map(u64::from)
}

/// The tests whose names have `filter` in them. Under cargo-nextest each process wants just one.
fn trials(engine: &'static Engine, filter: &str) -> Result<Vec<Trial>, Error> {
    let known: &[Entry] =
        engine.known.map_or(Ok(vec![]), |(path, text)| known::parse(path, text))?.leak();
    // Any graph can be asked for by name, so that a replay finds its test.
    let mut seeds = random::seeds(USUAL_GRAPHS)?;
    seeds.extend(seed_in(filter).filter(|seed| !seeds.contains(seed)));

    let (mut trials, mut uses) = (vec![], HashMap::new());
    let singles = seed_in(filter).is_none().then(item::singles).into_iter().flatten();
    for item in singles.map(Item::Single).chain(seeds.into_iter().map(Item::Random)) {
        let own = item.to_string();
        let name = format!("{own}::{}", engine.name);
        if !name.contains(filter) || matches!(item, Item::Single(single) if !single.exists()) {
            continue;
        }
        let is_known = known.iter().any(|entry| entry.names(&own))
            || matches!(item, Item::Single(single) if *uses.entry(Item::Single(single.representative()).to_string()).or_insert_with(|| uses_any(single, known)));
        let run = move || match engine.run(item, known, false) {
            Ending::Passed => Ok(Completion::Completed),
            Ending::Unjudged(why) => Ok(Completion::ignored_with(why)),
            Ending::Failed(report) => Err(report.into()),
        };
        trials.push(Trial::ignorable_test(name, run).with_ignored_flag(is_known));
    }
    let check = |entry: &'static Entry| {
        Trial::test(
            format!("known::{}::{}", entry.text.replace(' ', "_"), engine.name),
            move || still_fails(engine, entry, known),
        )
    };
    trials.extend(known.iter().map(check));
    Ok(trials)
}

fn uses_any(single: Single, entries: &[Entry]) -> bool {
    entries.iter().any(Entry::is_about_graphs) && {
        let case = Case::with_seed(single.dtype, 0, |g| single.representative().graph(g));
        entries.iter().any(|entry| entry.is_used_by(case.program()))
    }
}

/// Runs the tests that an entry lists until one fails.
fn still_fails(engine: &Engine, entry: &Entry, known: &[Entry]) -> Result<(), Failed> {
    let (mut count, mut uses) = (0, HashMap::new());
    let singles = item::singles().filter(|&single| match entry.is_about_graphs() {
        true => {
            single.exists()
                && *uses
                    .entry(Item::Single(single.representative()).to_string())
                    .or_insert_with(|| uses_any(single, std::slice::from_ref(entry)))
        }
        false => entry.names(&Item::Single(single).to_string()) && single.exists(),
    });
    let seeds =
        seed_in(&entry.text).map_or_else(|| random::seeds(USUAL_GRAPHS), |seed| Ok(vec![seed]))?;
    let graphs = seeds.into_iter().map(Item::Random).filter(|item| entry.names(&item.to_string()));
    for item in singles.map(Item::Single).chain(graphs) {
        count += 1;
        if matches!(engine.run(item, known, true), Ending::Failed(_)) {
            return Ok(());
        }
    }
    if entry.is_about_graphs() {
        let (backend, rule) = (engine.backend(), engine.rule());
        let others = |program: &_| {
            !known.iter().any(|other| other.text != entry.text && other.is_used_by(program))
        };
        let seeds = (0..SEARCHED_GRAPHS).map(|at| at / 2 + at % 2 * random::BEYOND_DENSE);
        for graph in seeds
            .filter_map(|seed| RandomGraph::new(seed).keeping(others))
            .filter(|graph| entry.is_used_by(graph.case().program()))
        {
            count += 1;
            if graph.verdict(&backend, &rule).is_some_and(|verdict| verdict > Verdict::Inconclusive)
            {
                return Ok(());
            }
        }
    }
    let Entry { place, text, .. } = entry;
    Err(match count {
        0 => format!("{place}: `{text}` matches no test. A name there leaves out the engine's, `::{}`.", engine.name),
        _ => format!("{place}: `{text}` no longer fails, in any of the {count} tests that it lists. Remove that line."),
    }
    .into())
}
