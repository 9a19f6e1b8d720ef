//! Runs one test of the suite on one engine.

use crate::item::{CaseKind, SingleOperation, SuiteItem};
use crate::known::KnownFailure;
use crate::random::RandomGraph;
use tensor_parity::__suite::{
    BackendFactory, Options, ParityTest, StressChoice, TestEnding, TestId, isolated, rule,
};
use tensor_parity::Rule;
use tensor_parity::prelude::*;

/// An engine, as `suite!` describes it.
#[derive(Clone, Copy)]
pub struct SuiteEngine {
    pub name: &'static str,
    pub make: fn() -> Box<dyn Backend>,
    /// The source text of the expression that `make` evaluates, for printing a test to paste.
    pub source: &'static str,
    /// The path and the contents of the file of known failures.
    pub known: Option<(&'static str, &'static str)>,
    pub is_isolated: bool,
    pub is_nondeterministic: bool,
    pub module: &'static str,
    pub package: Option<&'static str>,
    /// The Cargo arguments that select the test target and its features, for the replay command.
    pub cargo: &'static str,
}

impl SuiteEngine {
    pub(crate) fn backend(&self) -> Box<dyn Backend> {
        if self.is_isolated { Box::new(isolated(self.name, self.make)) } else { (self.make)() }
    }

    /// The rule from the engine's own options and the module's `tolerance!`.
    pub(crate) fn rule(&self) -> Rule {
        rule(self.module, self.own_options())
    }

    fn own_options(&self) -> Options {
        let mut options = Options::at(file!(), line!());
        options.nondeterministic = self.is_nondeterministic.then_some(true);
        options
    }

    /// Runs one test. If `is_known`, a failure is expected, so it is neither shrunk nor diagnosed.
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

    /// Judges a random graph. A new failure is shrunk, and printed as a test that can be pasted.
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

    /// Runs a graph function through the harness, under the name of `item`.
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

/// The options that select a test's layout or stress family, if it has one.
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
/// Returns `None` if nothing is left.
pub(crate) fn avoiding(seed: u64, known: &[KnownFailure]) -> Option<RandomGraph> {
    let mut graph = RandomGraph::new(seed);
    if !known.iter().any(KnownFailure::is_uses_line) {
        return Some(graph);
    }
    let mut dtypes = [graph.dtype].into_iter().chain(RandomGraph::DTYPES);
    graph.dtype = dtypes.find(|&dtype| !known.iter().any(|entry| entry.bans(dtype)))?;
    graph.keeping(|program| !known.iter().any(|entry| entry.is_used_by(program)))
}
