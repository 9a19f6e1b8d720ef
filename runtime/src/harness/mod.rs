//! Runs one `#[test]` that `#[parity_test]` generated.
//!
//! The macro builds a [`ParityTest`] and calls its `run`. The module `explore` makes the test's
//! runs over sizes, seeds, layouts and stress inputs. This module then compares the verdict with
//! `should_fail`, saves the files, prints the report and panics on failure.

mod alone;
mod assert;
mod cases;
mod direct;
mod explore;
mod files;
mod layouts;
mod part;
mod progress;
mod scenario;
mod sizes;
mod stress;
mod subject;

pub use assert::assert_parity;
pub use direct::verdict;
pub use part::TestEnding;
pub use sizes::Dim;
pub use subject::BackendFactory;

use crate::checks::Judgement;
use crate::checks::footprint::{self, DiagnosisStage};
use crate::config::options::Options;
use crate::host::env::env;
use crate::report::{NotChecked, Report, Row, RowContent};
use crate::variants::Processor;
use crate::{DType, Error, Expr, Graph, Rule, Verdict, diagnose};
use explore::{Explorer, SweepOutcome};
use files::{SavedRun, TestFolder};
use scenario::Scenario;
use std::io::Write;

/// Identifies one of the tests that are generated from a graph function.
pub struct TestId {
    /// The module that the test is in.
    pub module: &'static str,
    /// The name of the test function, which is that of the variant, kernel or backend.
    pub variant: &'static str,
    /// The dtype that the test runs in.
    pub dtype: DType,
    /// Whether the user marked the test `#[ignore]`.
    pub is_ignored: bool,
}

/// The user's graph function. The slice holds a size for each `#[dim]` parameter.
type GraphFunction<'a> = &'a dyn Fn(&Graph, &[usize]) -> Result<Vec<Expr>, Error>;

/// One test, as `#[parity_test]` describes it.
pub struct ParityTest<'a> {
    /// The test's module, name and dtype.
    pub identity: TestId,
    /// The graph function's module.
    pub module: &'static str,
    /// The name of the user's package, if cargo built the test.
    pub package: Option<&'static str>,
    /// The `cargo test` arguments that select the test's target and features, for the replay
    /// command.
    pub cargo: &'static str,
    /// The options set on the variant, and then those set on the attribute.
    pub options: [Options; 2],
    /// The `#[dim]` parameters.
    pub dims: &'a [Dim],
    /// The graph function.
    pub graph: GraphFunction<'a>,
    /// Creates the backend under test.
    pub subject: BackendFactory,
}

/// What a finished test prints, and whether it then panics.
#[derive(serde::Serialize, serde::Deserialize)]
struct TestConclusion {
    text: String,
    /// True if the text must be printed even though libtest hides the output of a passing test.
    is_always_printed: bool,
    /// The panic message, or `None` if the test succeeds.
    failure: Option<String>,
}

impl ParityTest<'_> {
    /// Runs the test, and panics if it fails.
    #[track_caller]
    pub fn run(self) {
        let rule = Rule::in_module(self.module, &self.options);
        let is_emulated = self.subject.gpu == Some(Processor::Emulator);
        let here = || self.conclude(&rule, |seed| Explorer::run(&self, &rule, seed));
        let TestConclusion { text, is_always_printed, failure } =
            match is_emulated || self.is_isolated(&rule) {
                true => alone::conclusion(&self.name(), is_emulated, here)
                    .unwrap_or_else(|error| self.conclude(&rule, |_| Err(error))),
                false => here(),
            };
        if is_always_printed {
            // libtest captures only the printing macros, so a direct write is always visible.
            _ = std::io::stdout().write_all(format!("{text}\n").as_bytes());
        } else {
            println!("{text}");
        }
        if let Some(failure) = failure {
            panic!("{failure}");
        }
    }

    fn is_isolated(&self, rule: &Rule) -> bool {
        self.subject.can_crash && rule.is_on(self.identity.dtype, |options| options.isolate)
    }

    fn first_seed(&self, rule: &Rule) -> u64 {
        let given = env().ok().and_then(|env| env.seed);
        given.or(rule.get(self.identity.dtype, |options| options.seed)).unwrap_or(0)
    }

    /// Calls `explore` with the first seed, compares the verdict with the expected one (a pass, or
    /// that of `should_fail`), and saves the test's files.
    fn conclude(
        &self,
        rule: &Rule,
        explore: impl FnOnce(u64) -> Result<SweepOutcome, Error>,
    ) -> TestConclusion {
        let (name, dtype) = (self.name(), self.identity.dtype);
        let first_seed = self.first_seed(rule);
        let mut outcome = explore(first_seed).unwrap_or_else(|error| {
            let judgement = Judgement::from(error);
            let report = diagnose::undiagnosed(&judgement, judgement.coverage(), &name);
            SweepOutcome {
                report,
                judgement,
                case: None,
                scenario: Scenario::plain(first_seed, vec![]),
                is_one_of_many: false,
                is_narrowed: false,
            }
        });

        let expected = rule.nearest(dtype, |options| options.should_fail);
        let is_ok = expected
            .map_or(outcome.report.passed(), |(verdict, _)| outcome.report.fails_with(verdict));
        if let Some((verdict, place)) = expected {
            let how = if is_ok { "as expected" } else { "but a different verdict was expected" };
            let text = format!("{how}: `should_fail = {verdict}` ({place})");
            outcome.report.rows.insert(0, Row::text("expected", text));
        }
        if !(is_ok && outcome.report.passed()) {
            let command = self.replay(&outcome);
            outcome.report.rows.push(Row::new("replay", RowContent::Unbroken(command)));
        }
        self.save_files(&mut outcome, is_ok);
        let failure = match (is_ok, expected, outcome.report.verdict()) {
            (true, ..) => None,
            (_, None, found) => Some(format!("the verdict is `{found}`")),
            (_, Some((expected, _)), Verdict::Pass) => {
                Some(format!("the test passed, but should fail with `{expected}`"))
            }
            (_, Some((expected, _)), found) => Some(format!(
                "the test should fail with `{expected}`, but its verdict is `{found}`"
            )),
        };
        // Always print a pass that proves less than it seems to: `PARITY_CASE` reduced the test to
        // one run, an output is constant and so may not depend on the inputs, or no kernel ran.
        let is_telling = |entry: &NotChecked| ["constant", "no_kernel"].contains(&entry.reason);
        let proves_little = outcome.report.not_checked().iter().any(is_telling);
        let is_always_printed = is_ok
            && (outcome.is_narrowed || proves_little || env().is_ok_and(|env| env.always_report));
        let text = outcome.report.render(env().is_ok_and(|env| env.has_color));
        TestConclusion { text, is_always_printed, failure }
    }

    /// The crate's name, and the path of the test's module within the crate.
    fn split_module(&self) -> (&str, &str) {
        self.identity.module.split_once("::").unwrap_or((self.identity.module, ""))
    }

    /// The name that libtest knows the test by.
    fn name(&self) -> String {
        format!("{}::{}", self.split_module().1, self.identity.variant)
    }

    /// The shell command that reruns only the run that the report is about.
    fn replay(&self, SweepOutcome { scenario, is_one_of_many, .. }: &SweepOutcome) -> String {
        let words = [
            Some(format!("PARITY_SEED={}", scenario.seed)),
            is_one_of_many.then(|| format!("PARITY_CASE={}", scenario.encode(self.dims))),
            Some("cargo test".to_owned()),
            Some(self.cargo.to_owned()),
            Some(feature_flags(self.subject.feature)),
            Some(self.name().replace('#', "\\#")),
            Some("-- --exact".to_owned()),
            self.identity.is_ignored.then(|| "--include-ignored".to_owned()),
        ];
        words.into_iter().flatten().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// Saves the report's files and updates `index.html`. An I/O error never changes the verdict.
    fn save_files(&self, outcome: &mut SweepOutcome, is_ok: bool) {
        let Some(root) = env().ok().and_then(|env| env.output.as_deref()) else { return };
        let target = self.split_module().0;
        let folder = TestFolder::new(root, self.package.unwrap_or(target), target, &self.name());
        folder.clear();
        let case = outcome.case.as_ref();
        let case = case.map(|(case, inputs)| (&**case, inputs.as_ref().unwrap_or(case.inputs())));
        let mut run = SavedRun {
            case,
            judgement: &outcome.judgement,
            has_room: true,
            seed: outcome.scenario.seed,
            replay: &self.replay(outcome),
        };
        if outcome.report.passed() {
            _ = folder.save_pass(&outcome.report, &run);
        } else {
            let insert_before_replay =
                |report: &mut Report, row| report.rows.insert(report.rows.len() - 1, row);
            let _turn = case.map(|(case, _)| footprint::take_turn(case));
            if let Some((case, _)) = case.filter(|(case, _)| !DiagnosisStage::Files.fits(case)) {
                run.has_room = false;
                insert_before_replay(&mut outcome.report, DiagnosisStage::Files.left_out(case));
            }
            let row = match folder.save(&outcome.report, &run) {
                // If the page's path is too long for one line, print that of the index, which links
                // to the page.
                Ok(page) => Row::path("files", &[page, root.join("index.html")]),
                Err(error) => {
                    let root = root.display();
                    Row::text("files", format!("could not be written to {root}: {error}"))
                }
            };
            insert_before_replay(&mut outcome.report, row);
        }
        _ = folder.add_to_index(&outcome.report, is_ok);
    }
}

/// The `--features` flags of the replay command: the features of this crate that are enabled, and
/// last the feature that the test needs.
fn feature_flags(needed: Option<&str>) -> String {
    let ours = [
        ("cuda", cfg!(feature = "cuda")),
        ("cuda-emulator", cfg!(feature = "cuda-emulator")),
        ("gguf", cfg!(feature = "gguf")),
    ];
    let others = ours.into_iter().filter(|&(name, is_on)| is_on && Some(name) != needed);
    let names = others.map(|(name, _)| name).chain(needed);
    names.map(|name| format!("--features tensor-parity/{name}")).collect::<Vec<_>>().join(" ")
}
