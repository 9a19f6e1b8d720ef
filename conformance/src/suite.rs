//! The `main` function of the test program. It lists the tests, and marks known failures as
//! ignored.

use crate::engine::SuiteEngine;
use crate::item::{self, SuiteItem, USUAL_GRAPHS, seed_in};
use crate::known::{self, KnownFailure, UsageCache};
use crate::random;
use crate::stale::still_fails;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::ExitCode;
use tensor_parity::__suite::TestEnding;
use tensor_parity::Error;

pub fn main(engines: Vec<SuiteEngine>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let filter = arguments.filter.clone().unwrap_or_default();
    let mut all = vec![];
    for engine in engines.leak() {
        let trials = match trials(engine, &filter) {
            Ok(trials) => trials,
            Err(error) => {
                eprintln!("error: {error}");
                return ExitCode::FAILURE;
            }
        };
        // The option `isolate` forks, and a child would inherit any lock that another test's thread
        // holds. So run one test at a time.
        if engine.is_isolated && !trials.iter().all(|trial| arguments.is_filtered_out(trial)) {
            arguments.test_threads = Some(1);
        }
        all.extend(trials);
    }
    libtest_mimic::run(&arguments, all).exit_code()
}

/// An engine's tests, limited to those whose names contain `filter`. Filtering early saves time
/// under cargo-nextest, which starts a process for each test.
fn trials(engine: &'static SuiteEngine, filter: &str) -> Result<Vec<Trial>, Error> {
    let known: &[KnownFailure] =
        engine.known.map_or(Ok(vec![]), |(path, text)| known::parse(path, text))?.leak();
    // Any random graph can be selected by name, even outside `PARITY_GRAPHS`, so that the rerun
    // command in a report finds its test.
    let mut seeds = random::seeds(USUAL_GRAPHS)?;
    seeds.extend(seed_in(filter).filter(|seed| !seeds.contains(seed)));

    let (mut trials, mut uses) = (vec![], UsageCache::new(known));
    let singles = seed_in(filter).is_none().then(item::singles).into_iter().flatten();
    for item in singles.map(SuiteItem::Single).chain(seeds.into_iter().map(SuiteItem::Random)) {
        let item_name = item.to_string();
        let name = format!("{item_name}::{}", engine.name);
        if !name.contains(filter) || matches!(item, SuiteItem::Single(single) if !single.exists()) {
            continue;
        }
        let is_known = known.iter().any(|entry| entry.matches_name(&item_name))
            || matches!(item, SuiteItem::Single(single) if uses.matches(single));
        let run = move || match engine.run(item, known, false) {
            TestEnding::Passed => Ok(Completion::Completed),
            TestEnding::Unjudged(why) => Ok(Completion::ignored_with(why)),
            TestEnding::Failed(report) => Err(report.into()),
        };
        trials.push(Trial::ignorable_test(name, run).with_ignored_flag(is_known));
    }
    for entry in known {
        let name = format!("known::{}::{}", entry.text.replace(' ', "_"), engine.name);
        trials.push(Trial::test(name, move || still_fails(engine, entry, known)));
    }
    Ok(trials)
}
