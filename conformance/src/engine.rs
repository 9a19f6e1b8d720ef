//! Runs one test of the suite on one engine.

use crate::item::{CaseKind, SingleOperation, SuiteItem};
use crate::known::KnownFailure;
use crate::random::RandomGraph;
use tensor_parity::__suite::{
    BackendFactory, Options, ParityTest, StressChoice, TestEnding, TestId, isolated, rule,
};
use tensor_parity::Rule;
use tensor_parity::prelude::*;

/// A backend that the conformance suite tests, with the options that `suite!` was given for it.
#[derive(Clone, Copy)]
pub struct SuiteEngine {
    pub name: &'static str,
    pub make: fn() -> Box<dyn Backend>,
    /// The source text of the expression that `make` evaluates. A failing random graph is printed
    /// as a test that contains it.
    pub source: &'static str,
    /// The path and the contents of the file of known failures.
    pub known: Option<(&'static str, &'static str)>,
    pub is_isolated: bool,
    pub is_nondeterministic: bool,
    pub module: &'static str,
    pub package: Option<&'static str>,
    /// The Cargo arguments that select the test target and its features, for the command that a
    /// report prints to rerun a failed test.
    pub cargo: &'static str,
}

impl SuiteEngine {
    pub(crate) fn backend(&self) -> Box<dyn Backend> {
        if self.is_isolated { Box::new(isolated(self.name, self.make)) } else { (self.make)() }
    }

    /// The criteria by which outputs are judged, from the engine's options in `suite!` and the
    /// module's `tolerance!`.
    pub(crate) fn rule(&self) -> Rule {
        rule(self.module, self.own_options())
    }

    fn own_options(&self) -> Options {
        let mut options = Options::at(file!(), line!());
        options.nondeterministic = self.is_nondeterministic.then_some(true);
        options
    }

    /// Runs one test. `is_known` says that it is listed as a known failure, which is then neither
    /// shrunk to a smaller graph nor diagnosed.
    pub(crate) fn run(
        &self,
        item: SuiteItem,
        known: &[KnownFailure],
        is_known: bool,
    ) -> TestEnding {
        match item {
            SuiteItem::Single(single) => {
                self.test(item, single.dtype, options(single), &|g| single.graph(g), is_known)
            }
            SuiteItem::Random(seed) => match avoiding(seed, known) {
                Some(graph) => self.run_random(graph, known, is_known),
                None => {
                    TestEnding::Unjudged("each of its steps uses something that is known to fail")
                }
            },
        }
    }

    /// Tests the engine on a random graph. Unless its failure is a known one, a failing graph is
    /// shrunk and printed as a test that can be pasted.
    fn run_random(&self, graph: RandomGraph, known: &[KnownFailure], is_known: bool) -> TestEnding {
        let (backend, rule) = (self.backend(), self.rule());
        let verdict = match graph.verdict(&backend, &rule) {
            None => return TestEnding::Unjudged("eager overflows or underflows"),
            Some(Verdict::Pass) => return TestEnding::Passed,
            Some(Verdict::Inconclusive) => return TestEnding::Unjudged("inconclusive"),
            Some(verdict) if is_known => return TestEnding::Failed(verdict.to_string()),
            Some(verdict) => verdict,
        };
        let is_new = |other: &RandomGraph| {
            !known.iter().any(|entry| entry.is_used_by(other.case().program()))
        };
        let smallest =
            graph.shrunk(|other| is_new(other) && other.verdict(&backend, &rule) == Some(verdict));
        let mut options = Options::at(file!(), line!());
        options.seed = Some(smallest.seed);
        let item = SuiteItem::Random(smallest.seed);
        let report = match self.test(item, smallest.dtype, options, &|g| smallest.graph(g), false) {
            TestEnding::Failed(report) => report,
            _ => format!("the verdict was `{verdict}`, but a later run did not repeat that"),
        };
        let subject = format!(
            "{}variants(), backends({}{} = {})",
            if self.is_nondeterministic { "nondeterministic, " } else { "" },
            self.name,
            if self.is_isolated { "(isolate)" } else { "" },
            self.source
        );
        let test = smallest.as_test(&subject);
        let report = format!("{report}\n\nThe smallest failing graph, as a test:\n\n{test}");
        TestEnding::Failed(report)
    }

    /// Tests the engine on a graph function as `#[parity_test]` would, under the name of `item`.
    fn test(
        &self,
        item: SuiteItem,
        dtype: DType,
        options: Options,
        graph: &dyn Fn(&Graph) -> Vec<Expr>,
        is_known: bool,
    ) -> TestEnding {
        let (root, engine) = (self.module.split("::").next().unwrap_or_default(), *self);
        let module = format!("{root}::{item}").leak();
        let test = ParityTest {
            identity: TestId { module, variant: self.name, dtype, is_ignored: false },
            module: self.module,
            package: self.package,
            cargo: self.cargo,
            options: [options, self.own_options()],
            dims: &[],
            graph: &|g, _| Ok(graph(g)),
            subject: BackendFactory::backend(move || engine.backend()),
        };
        test.run_part(is_known)
    }
}

/// The options that select a test's memory layout or its family of numerically hard inputs
/// (`stress`), if it has one.
fn options(single: SingleOperation) -> Options {
    let mut options = Options::at(file!(), line!());
    match single.kind {
        CaseKind::Layout(layout) => options.layouts = Some(std::slice::from_ref(layout)),
        CaseKind::Stress(family) => {
            let only = vec![family.word()].leak();
            options.stress = Some(StressChoice { is_on: true, only, ..Default::default() });
        }
        CaseKind::Plain | CaseKind::SpecialValues | CaseKind::Gradient | CaseKind::Size(_) => {}
    }
    options
}

/// The random graph for `seed`, changed to avoid the dtypes and operations that are known to fail.
/// Returns `None` if that leaves no dtype or no operation.
pub(crate) fn avoiding(seed: u64, known: &[KnownFailure]) -> Option<RandomGraph> {
    let mut graph = RandomGraph::new(seed);
    if !known.iter().any(KnownFailure::is_uses_line) {
        return Some(graph);
    }
    let mut dtypes = [graph.dtype].into_iter().chain(RandomGraph::DTYPES);
    graph.dtype = dtypes.find(|&dtype| !known.iter().any(|entry| entry.bans(dtype)))?;
    graph.keeping(|program| !known.iter().any(|entry| entry.is_used_by(program)))
}
