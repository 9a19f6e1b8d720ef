//! Judges the compiled and the eager result of one call, and decides what their difference is.

use super::difference::Difference;
use crate::Status;
use serde::Serialize;
use tensor_parity::{Backend, DType, Error, HostTensor, Report, Request, Rule, Verdict, rule};
use tensor_parity_python::Function;
use tensor_parity_python::capture::{Call, Recorded};

/// What the difference between a compiled call and the same call in eager mode is.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Both give the same values.
    Identical,
    /// They differ, and both are within the rounding budget.
    Rounding,
    /// The compiled result differs from the eager one, and rounding does not explain it.
    Bug,
    /// The eager result is outside the budget, and the compiled one is the same or is within it.
    EagerWrong,
    /// They differ, and the budget would pass a plainly wrong result too.
    Inconclusive,
    #[default]
    NotJudged,
}

impl Outcome {
    fn new(compiled: Verdict, eager: Verdict, is_identical: bool) -> Self {
        let fails = |verdict| verdict > Verdict::Inconclusive;
        match (compiled, eager) {
            (_, Verdict::Error) => Self::NotJudged,
            _ if fails(compiled) && !is_identical => Self::Bug,
            _ if fails(eager) => Self::EagerWrong,
            _ if is_identical => Self::Identical,
            (Verdict::Pass, Verdict::Pass) => Self::Rounding,
            _ => Self::Inconclusive,
        }
    }

    pub fn status(self) -> Status {
        match self {
            Self::Identical | Self::Rounding => Status::Success,
            Self::Bug | Self::EagerWrong => Status::Finding,
            Self::Inconclusive | Self::NotJudged => Status::Incomplete,
        }
    }
}

/// All that is known about one call. docs/reference/pytorch.md describes the fields.
#[derive(Default, Serialize)]
pub struct Explanation {
    #[serde(skip)]
    pub title: String,
    pub number: usize,
    pub is_backward: bool,
    pub function: String,
    pub line: String,
    pub verdict: Outcome,
    pub same_as: Option<usize>,
    pub reason: Option<String>,
    pub outputs: Vec<Difference>,
    pub compiled: Option<Judgement>,
    pub eager: Option<Judgement>,
    pub nonfinite: Vec<String>,
    pub notes: Vec<String>,
}

/// The report on one of the two results.
#[derive(Serialize)]
pub struct Judgement {
    pub verdict: String,
    pub headroom: Option<f64>,
    pub resolution: Option<f64>,
    pub not_checked: Vec<String>,
    pub causes: Vec<String>,
    pub report: String,
}

impl Explanation {
    /// If the compiled result is wrong, `replay` is used to find the optimisation to blame.
    pub fn new(call: &Call, recorded: &Recorded, replay: Option<&Function>) -> Self {
        let Recorded { case, compiled, eager } = recorded;
        let rule = if call.allows_tf32 { rule!(matmul = tf32) } else { rule!() };
        let outputs = differences(call, recorded);
        let is_identical =
            !outputs.is_empty() && outputs.iter().all(|output| output.differing == 0);
        let mut of_compiled = case.run_as("compiled", &Results(compiled), &rule);
        let mut of_eager = if is_identical {
            of_compiled.clone()
        } else {
            case.run_as("PyTorch eager", &Results(eager), &rule)
        };
        let mut notes = call.notes.clone();
        if of_eager.verdict() == Verdict::Wrong
            && let Some((dtype, narrow)) = in_16_bits(recorded)
        {
            notes.push(format!(
                "the eager kernels lose digits, as if they kept sums and inner values in {dtype}"
            ));
            of_compiled = if is_identical { narrow.clone() } else { of_compiled };
            of_eager = narrow;
        }
        let verdict = Outcome::new(of_compiled.verdict(), of_eager.verdict(), is_identical);
        if let (Outcome::Bug, Some(replay)) = (verdict, replay) {
            of_compiled = blamed(recorded, replay, &rule, of_compiled);
        }
        Self {
            verdict,
            reason: (verdict == Outcome::NotJudged).then(|| of_eager.to_string()),
            outputs,
            nonfinite: origin_of_nonfinite(recorded, [&of_compiled, &of_eager]),
            compiled: Some(Judgement::new(&of_compiled)),
            eager: Some(Judgement::new(&of_eager)),
            notes,
            ..Self::of(call)
        }
    }

    pub fn without_reports(call: &Call, verdict: Outcome, reason: &str) -> Self {
        Self { verdict, reason: Some(reason.into()), ..Self::of(call) }
    }

    pub fn repeat(call: &Call, earlier: &Self) -> Self {
        Self { verdict: earlier.verdict, same_as: call.same_as, ..Self::of(call) }
    }

    pub fn is_repeated_by(&self, call: &Call) -> bool {
        call.same_as == Some(self.number) && call.gradients.is_some() == self.is_backward
    }

    fn of(call: &Call) -> Self {
        let (function, line, is_backward) =
            (call.name.clone(), call.line.clone(), call.gradients.is_some());
        Self {
            title: call.title(),
            number: call.number,
            is_backward,
            function,
            line,
            ..Self::default()
        }
    }
}

impl Judgement {
    fn new(report: &Report) -> Self {
        Self {
            verdict: report.verdict().to_string(),
            headroom: report.headroom(),
            resolution: report.resolution(),
            not_checked: report.not_checked().iter().map(ToString::to_string).collect(),
            causes: report.causes().map(|cause| cause.text.clone()).collect(),
            report: report.to_string(),
        }
    }
}

/// The outputs that the script's run has left.
struct Results<'a>(&'a [HostTensor]);

impl Backend for Results<'_> {
    fn run(&self, _: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        Ok(self.0.to_vec())
    }
}

/// Some of PyTorch's own kernels for f16 and bf16 compute in that dtype throughout. If that explains
/// the eager result, returns the dtype and the report that says so.
fn in_16_bits(Recorded { case, eager, .. }: &Recorded) -> Option<(DType, Report)> {
    let mut dtypes = case.program().nodes().iter().map(|node| node.dtype());
    let dtype = dtypes.find(|dtype| matches!(dtype, DType::F16 | DType::BF16))?;
    let rule = match dtype {
        DType::F16 => rule!(accumulate = f16, precision = f16),
        _ => rule!(accumulate = bf16, precision = bf16),
    };
    Some((dtype, case.judge_by(eager, &rule))).filter(|(_, report)| report.passed())
}

/// Empty if a tensor that the call has changed has another shape or dtype than in eager mode.
fn differences(call: &Call, Recorded { case, compiled, eager }: &Recorded) -> Vec<Difference> {
    let types = |tensors: &[HostTensor]| {
        Vec::from_iter(tensors.iter().map(|x| (x.dtype(), x.shape().to_vec())))
    };
    if types(compiled) != types(eager) {
        return vec![];
    }
    let outputs = call.output_names(eager.len()).into_iter().zip(case.exact()).enumerate();
    outputs
        .map(|(at, (name, exact))| Difference::new(name, &compiled[at], &eager[at], &exact))
        .collect()
}

/// The report on a repeat of the compiled call, which can switch optimisations off. If that repeat
/// does not fail in the same way, the `first` report stands.
fn blamed(recorded: &Recorded, replay: &Function, rule: &Rule, first: Report) -> Report {
    if first.verdict() == Verdict::Error {
        return first;
    }
    eprintln!(
        "running the script again, to find the optimisation to blame (--no-blame skips this)"
    );
    let second = recorded.case.run_as("compiled", &replay.clone().compiled(), rule);
    if second.verdict() == first.verdict() { second } else { first }
}

/// The steps by which an Inf or NaN arose. One that is wrong comes first, then a new NaN, then any.
fn origin_of_nonfinite(recorded: &Recorded, reports: [&Report; 2]) -> Vec<String> {
    let steps = |report: &Report| Some(report.chain()?.lines().map(String::from).collect());
    let under =
        |rule| steps(&recorded.case.run_as("compiled", &Results(&recorded.compiled), &rule));
    let has_any = recorded.compiled.iter().any(|x| x.to_f64_vec().iter().any(|x| !x.is_finite()));
    let rules =
        [rule!(nonfinite = no_new_nan), rule!(nonfinite = forbid)].into_iter().filter(|_| has_any);
    reports
        .into_iter()
        .find_map(steps)
        .or_else(|| rules.filter_map(under).next())
        .unwrap_or_default()
}
