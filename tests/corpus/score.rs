//! Scores the default verdict, and the causes that reports name, on a corpus of outputs that are
//! labelled as correct (`sound`) or faulty (`fault`).
//!
//! Run `cargo run --example score_corpus -- FOLDER`. FOLDER, or its subfolder `data`, holds
//! `labels.tsv`, a `GRAPH.DTYPE.safetensors` for each graph, and a `GRAPH.graph` for each graph
//! that graphs.rs lacks. The program fails unless the scores are those that docs/results/accuracy.md
//! promises.

#[allow(dead_code, reason = "the list of names is for the tests")]
mod graphs;
mod listing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tensor_parity::prelude::*;

/// Every fault of at least this size must be caught. A fault's size is its RMS error divided by
/// that of the worst correct output.
const CLEAR: f64 = 3.0;
/// How many of a corpus's faults below the size `CLEAR` may be missed, as docs/results/accuracy.md says.
const SLIGHT_MISSED: usize = 1;
/// In a corpus that gives fault sizes, each graph must have a correct output with less headroom
/// than this. That shows that the budget is not much wider than real errors.
const WIDEST: f64 = 3.0;

/// Pairs of a planted fault's name prefix and words that its true cause contains. For a fault that
/// is not listed, any cause that a report names counts as false.
const CAUSES: &[(&str, &str)] = &[
    ("narrow_accumulator", "running sums kept in"),
    ("narrow_carry", "running sums kept in"),
    ("narrow_square", "squares rounded"),
    ("tf32", "tf32"),
    ("one_pass_variance", "one-pass variance"),
    ("eps_outside_root", "epsilon outside"),
    ("eps=", "an epsilon of"),
    ("tanh_gelu", "`gelu_tanh` in place"),
    ("dropped_tail", "the last term"),
    ("keys=", "the last"),
    ("used=", "the last"),
    ("unbiased_variance", "n - 1"),
    ("unshifted_softmax", "maximum"),
    ("gain=", "a wrong scale"),
];

/// One line of `labels.tsv`.
struct Label<'a> {
    candidate: &'a str,
    is_correct: bool,
    size: Option<f64>,
}

/// The number of outputs of one kind that were judged wrongly, and the total number of that kind.
#[derive(Default)]
struct Count(usize, usize);

impl Count {
    fn add(&mut self, is_mistake: bool) {
        (self.0, self.1) = (self.0 + usize::from(is_mistake), self.1 + 1);
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.0, self.1)
    }
}

/// The mistakes on correct outputs, on faults below the size `CLEAR`, on the other faults, and
/// among the causes that were named.
#[derive(Default)]
struct Score {
    correct: Count,
    slight: Count,
    clear: Count,
    causes: Count,
}

impl Score {
    /// Counts one report, and describes its mistake if it has one.
    fn add(&mut self, label: &Label<'_>, report: &Report) -> Option<String> {
        let headroom = report.headroom().unwrap_or(0.0);
        let verdict = format!("{} is {} at {headroom:.2}", label.candidate, report.verdict());
        if label.is_correct {
            self.correct.add(!report.passed());
            return (!report.passed()).then_some(verdict);
        }
        // A fault counts as caught only with the verdict `wrong` or `nonfinite`.
        let is_missed = !matches!(report.verdict(), Verdict::Wrong | Verdict::NonFinite);
        match label.size {
            Some(size) if size < CLEAR => self.slight.add(is_missed),
            _ => self.clear.add(is_missed),
        }
        if is_missed {
            return Some(format!("{verdict}, size {:?}", label.size.unwrap_or(f64::INFINITY)));
        }
        let cause = cause(report)?;
        let is_true = |&(fault, words): &(&str, &str)| {
            label.candidate.starts_with(fault) && cause.contains(words)
        };
        self.causes.add(!CAUSES.iter().any(is_true));
        (!CAUSES.iter().any(is_true))
            .then(|| format!("{} is put down to: {cause}", label.candidate))
    }
}

/// The report's `cause` row as one line.
fn cause(report: &Report) -> Option<String> {
    let text = report.to_string();
    let mut lines = text.split_once("\n  cause ")?.1.lines();
    let row = lines.next().into_iter().chain(lines.take_while(|line| line.starts_with("   ")));
    Some(row.map(str::trim).collect::<Vec<_>>().join(" "))
}

fn read(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path)
        .map_err(|error| Error::new(format!("{}: {error}", path.display())))
}

fn case(folder: &Path, graph: &str, file: &Path, dtype: DType) -> Case {
    Case::new(dtype, |g| {
        let stored = |name: &str| {
            g.input(name, HostTensor::load_named(file, &format!("in.{name}")).unwrap())
        };
        match graphs::graph(graph, &|name, _, _| stored(name), 1, 0) {
            Some(output) => Ok(output),
            None => listing::build(&read(&folder.join(format!("{graph}.graph")))?, &stored),
        }
    })
}

fn main() -> Result<ExitCode, Error> {
    let folder = std::env::args_os().nth(1).ok_or_else(|| Error::new("give the corpus folder"))?;
    let folder = Some(Path::new(&folder).join("data"))
        .filter(|data| data.is_dir())
        .unwrap_or(PathBuf::from(folder));
    let text = read(&folder.join("labels.tsv"))?;
    let mut groups: BTreeMap<_, Vec<Label<'_>>> = BTreeMap::new();
    for line in text.lines().skip(1) {
        let [graph, dtype, candidate, label @ ("sound" | "fault"), ref rest @ ..] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            return Err(Error::new(format!("labels.tsv has the line {line:?}")));
        };
        let size = rest.first().and_then(|size| size.parse().ok());
        groups.entry((graph, dtype)).or_default().push(Label {
            candidate,
            is_correct: label == "sound",
            size,
        });
    }

    let (mut score, mut headrooms) = (Score::default(), vec![]);
    for ((graph, dtype), labels) in &groups {
        let file = folder.join(format!("{graph}.{dtype}.safetensors"));
        let output =
            |label: &Label<'_>| HostTensor::load_named(&file, &format!("out.{}", label.candidate));
        let case = case(&folder, graph, &file, output(&labels[0])?.dtype());
        let (mut least, mut mistakes) = (f64::INFINITY, String::new());
        for label in labels {
            let report = case.judge(&[output(label)?]);
            least = least.min(report.headroom().filter(|_| label.is_correct).unwrap_or(least));
            mistakes.extend(score.add(label, &report).map(|mistake| format!("\n    {mistake}")));
        }
        println!("{graph:24} {dtype:5} least headroom {least:5.2}{mistakes}");
        headrooms.extend(labels[0].size.map(|_| least));
    }

    let Score { correct, slight, clear, causes } = &score;
    println!("false alarms: {correct}; missed faults: {clear}, and {slight} below size {CLEAR}");
    println!("false causes: {causes} named, for {} faults", slight.1 + clear.1);
    let is_good = correct.1 > 0
        && correct.0 + clear.0 + causes.0 == 0
        && slight.0 <= SLIGHT_MISSED
        && headrooms.iter().all(|&least| least < WIDEST);
    Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
