//! Report rows that compare a result with its reference element by element. They need no graph, so
//! `assert_parity!` uses them too.

use crate::checks::measured::MeasuredOutput;
use crate::host::env::threads;
use crate::report::Row;
use crate::report::number::{index, round_up, short, value};
use crate::report::picture::ErrorMap;
use std::cmp::Ordering;
use tensor_parity_kernels::HostTensor;
use tensor_parity_kernels::budget::measure::{ElementVerdict, ErrorRatios, Tolerance, distance};
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::raw::element;

/// The table of the worst elements has at most this many rows.
const MAX_ROWS: usize = 5;

/// Builds the table of a result's worst elements. Its memory use does not grow with the size of the
/// result, so it is available even when memory is too short for other diagnosis.
pub(crate) struct WorstElements<'a> {
    /// The heading of the result's column.
    pub name: &'a str,
    pub result: &'a HostTensor,
    pub measured: &'a MeasuredOutput,
    /// Named tensors to show as further columns. If there are none, the table shows the reference.
    pub beside: &'a [(&'a str, &'a HostTensor)],
}

impl WorstElements<'_> {
    /// Two report rows: a count of the failing elements, and a table of the worst ones. `forbidden`
    /// holds the positions of Inf and NaN values that the option `nonfinite` forbids, which are
    /// shown if no other element fails.
    pub fn rows(&self, label: &str, name: Option<&str>, forbidden: &[usize]) -> [Row; 2] {
        let (tally, result, dtype) = (&self.measured.tally, self.result, self.result.dtype());
        let outside = tally.outside + tally.wrong_class.count + tally.wrong_sign.count;
        let rms = self.measured.rms_share();
        let name = name.map(|name| format!("`{name}`, ")).unwrap_or_default();
        let mut summary = format!("{name}{dtype} {:?}: ", result.shape());
        summary += &match outside {
            0 if rms <= 1.0 && !forbidden.is_empty() => {
                format!("{} of {} elements are Inf or NaN", tally.nonfinite.count, result.len())
            }
            _ => format!("{outside} of {} elements outside tolerance", result.len()),
        };
        if rms > 1.0 {
            let conjunction = if outside == 0 { "but" } else { "and" };
            summary += &format!(", {conjunction} the RMS error is {} times its limit", short(rms));
        }
        if tally.skipped + tally.unbounded > 0 {
            summary += &format!("; {} not judged", tally.skipped + tally.unbounded);
        }

        let none_fails = outside == 0 && forbidden.is_empty();
        let worst = tally.worst.iter().filter(|(ratio, _)| *ratio > 1.0 || none_fails);
        let forbidden = if outside == 0 { forbidden } else { &[] };
        let special =
            tally.wrong_class.first.iter().chain(&tally.wrong_sign.first).chain(forbidden);
        let listed = special.chain(worst.map(|(_, flat)| flat)).copied().take(MAX_ROWS);
        let line = |flat: usize| {
            let tensors = [result].into_iter().chain(self.beside.iter().map(|other| other.1));
            let mut cells = vec![index(flat, result.shape())];
            cells.extend(tensors.map(|tensor| value(element(tensor, flat), dtype)));
            let (got, reference) = (element(result, flat), self.measured.check.reference(flat));
            cells.extend(self.beside.is_empty().then(|| value(reference, dtype)));
            cells.extend(match self.measured.check.judge(flat, got) {
                ElementVerdict::Number { allowed, .. } => {
                    [short((got - reference).abs()), short(allowed)]
                }
                _ => ["-".to_owned(), "-".to_owned()],
            });
            cells
        };
        let mut headings = vec!["index", self.name];
        headings.extend(self.beside.iter().map(|other| other.0));
        headings.extend(self.beside.is_empty().then_some("reference"));
        headings.extend(["error", "allowed"]);
        [Row::text(label, summary), Row::table("", &headings, listed.map(line))]
    }
}

/// A result and its reference, with each element's error relative to its allowed error.
pub(crate) struct Comparison<'a> {
    name: &'a str,
    pub result: &'a HostTensor,
    pub measured: &'a MeasuredOutput,
    pub reference: HostTensor,
    pub ratios: ErrorRatios,
}

impl<'a> Comparison<'a> {
    pub fn new(name: &'a str, result: &'a HostTensor, measured: &'a MeasuredOutput) -> Self {
        let ratios = ErrorRatios::new(&measured.check, result, threads());
        Self { name, result, measured, reference: measured.check.tolerance.reference(), ratios }
    }

    pub fn picture(&self, title: String) -> ErrorMap {
        ErrorMap { title, ratios: self.ratios.clone() }
    }

    /// The `classes` table, which counts the elements for each pair of a class in the reference and
    /// a class in the result. The classes are finite, +Inf, -Inf and NaN.
    pub fn classes(&self) -> Row {
        const NAMES: [&str; 4] = ["finite", "+Inf", "-Inf", "NaN"];
        let dtype = self.result.dtype();
        let rounded = self.reference.to_dtype(dtype);
        let counts = distance(self.result, &rounded, FloatFormat::of(dtype), threads()).classes;
        let pairs = (0..NAMES.len()).flat_map(|from| (0..NAMES.len()).map(move |to| (from, to)));
        let line = |(from, to): (usize, usize)| {
            vec![NAMES[from].to_owned(), NAMES[to].to_owned(), counts[from][to].to_string()]
        };
        let lines = pairs.filter(|&(from, to)| counts[from][to] > 0).map(line);
        Row::table("classes", &["reference", self.name, "elements"], lines)
    }

    /// Suggests tolerances that would pass: the smallest `atol` if the rest of the rule is kept,
    /// and the smallest `ulp` on its own. `None` unless float elements break an explicit tolerance.
    pub fn smallest_rule(&self) -> Option<String> {
        let Tolerance::Fixed(_, tolerance) = &self.measured.check.tolerance else { return None };
        if self.measured.tally.outside == 0 || !self.result.dtype().is_float() {
            return None;
        }
        let (atol, ulp) = self.measured.check.smallest_passing(self.result)?;
        let has_other_terms = tolerance.rtol > 0.0 || tolerance.ulp > 0;
        let kept = if has_other_terms { " in the current rule" } else { "" };
        Some(format!("`atol = {}`{kept}, or `ulp = {ulp}` alone", round_up(atol)))
    }
}

/// The report's `accuracy` row, which says whether `result` or the eager result is closer to the
/// f64 reference `exact`.
pub(super) fn accuracy(
    variant: &str,
    result: &HostTensor,
    eager: &HostTensor,
    exact: &HostTensor,
) -> Row {
    let format = FloatFormat::of(result.dtype());
    let [own, other] = [result, eager].map(|tensor| distance(tensor, exact, format, threads()));
    let (sentence, [first, second]) = match own.rms.total_cmp(&other.rms) {
        // `classes[0][0]` counts the elements that are finite here and in the exact result.
        _ if other.classes[0][0] < own.classes[0][0] => (
            format!("eager has Inf or NaN; on the finite elements, {variant} against eager has"),
            [own, other],
        ),
        Ordering::Less => (format!("{variant} is closer to exact than eager:"), [own, other]),
        Ordering::Equal => (format!("{variant} and eager are as close to exact:"), [own, other]),
        Ordering::Greater => (format!("eager is closer to exact than {variant}:"), [other, own]),
    };
    let [worst, other_worst, rms, other_rms] =
        [first.max_ulp, second.max_ulp, first.rms, second.rms].map(short);
    let errors = format!(
        "RMS error {rms} against {other_rms}, worst error {worst} against {other_worst} ulp"
    );
    Row::text("accuracy", format!("{sentence} {errors}"))
}
