//! Report rows that compare a result with its reference element by element. They need no graph, so
//! `assert_parity!` uses them too.

use crate::checks::measured::MeasuredOutput;
use crate::report::Row;
use crate::report::number::{index, round_up, short, value};
use crate::report::picture::ErrorMap;
use tensor_parity_kernels::HostTensor;
use tensor_parity_kernels::budget::measure::{ElementVerdict, ErrorRatios, Tolerance, distance};
use tensor_parity_kernels::tensor::float::{self, FloatClass, FloatFormat};
use tensor_parity_kernels::tensor::raw::element;

/// The table of the worst elements has at most this many rows.
const MAX_ROWS: usize = 5;

/// Builds the table of a result's worst elements. Its memory use does not grow with the size of the
/// result, so it is available even when memory is too short for other diagnosis.
pub(crate) struct WorstElements<'a> {
    name: &'a str,
    result: &'a HostTensor,
    measured: &'a MeasuredOutput,
    /// Named tensors to show as further columns. If there are none, the table shows the reference.
    beside: &'a [(&'a str, &'a HostTensor)],
}

impl<'a> WorstElements<'a> {
    pub fn new(
        name: &'a str,
        result: &'a HostTensor,
        measured: &'a MeasuredOutput,
        beside: &'a [(&'a str, &'a HostTensor)],
    ) -> Self {
        Self { name, result, measured, beside }
    }

    /// Two rows: a count of the failing elements, and a table of the worst ones. `forbidden` holds
    /// the positions of Inf and NaN values that the option `nonfinite` forbids, which are shown if
    /// no other element fails.
    pub fn rows(&self, label: &str, name: Option<&str>, forbidden: &[usize]) -> [Row; 2] {
        let (tally, result, dtype) = (&self.measured.tally, self.result, self.result.dtype());
        let (outside, rms) = (
            tally.outside + tally.wrong_class.count + tally.wrong_sign.count,
            self.measured.rms_share(),
        );
        let mut summary = format!(
            "{}{dtype} {:?}: ",
            name.map(|name| format!("`{name}`, ")).unwrap_or_default(),
            result.shape()
        );
        summary += &match outside {
            0 if rms <= 1.0 && !forbidden.is_empty() => {
                format!("{} of {} elements are Inf or NaN", tally.nonfinite.count, result.len())
            }
            _ => format!("{outside} of {} elements outside", result.len()),
        };
        if rms > 1.0 {
            summary += &format!(
                ", {} the RMS error is {} times its limit",
                if outside == 0 { "but" } else { "and" },
                short(rms)
            );
        }
        if tally.skipped + tally.unbounded > 0 {
            summary += &format!("; {} not judged", tally.skipped + tally.unbounded);
        }

        let worst = tally
            .worst
            .iter()
            .filter(|worst| worst.0 > 1.0 || outside == 0 && forbidden.is_empty())
            .map(|worst| worst.1);
        let special = tally
            .wrong_class
            .first
            .iter()
            .chain(&tally.wrong_sign.first)
            .chain(forbidden.iter().filter(|_| outside == 0));
        let line = |flat: usize| {
            let tensors = [result].into_iter().chain(self.beside.iter().map(|other| other.1));
            let mut cells = vec![index(flat, result.shape())];
            cells.extend(tensors.map(|tensor| value(element(tensor, flat), dtype)));
            let (own, reference) = (element(result, flat), self.measured.check.reference(flat));
            cells.extend(self.beside.is_empty().then(|| value(reference, dtype)));
            cells.extend(match self.measured.check.judge(flat, own) {
                ElementVerdict::Number { allowed, .. } => {
                    [short((own - reference).abs()), short(allowed)]
                }
                _ => ["-".to_owned(), "-".to_owned()],
            });
            cells
        };
        let headings: Vec<&str> = ["index", self.name]
            .into_iter()
            .chain(self.beside.iter().map(|other| other.0))
            .chain(self.beside.is_empty().then_some("reference"))
            .chain(["error", "allowed"])
            .collect();
        [
            Row::text(label, summary),
            Row::table("", &headings, special.copied().chain(worst).take(MAX_ROWS).map(line)),
        ]
    }
}

/// A result and its reference as f64 values, with the verdict on each element.
pub(crate) struct Comparison<'a> {
    name: &'a str,
    pub result: &'a HostTensor,
    pub measured: &'a MeasuredOutput,
    pub values: Vec<f64>,
    pub reference: Vec<f64>,
    readings: Vec<ElementVerdict>,
    pub ratios: ErrorRatios,
}

impl<'a> Comparison<'a> {
    pub fn new(name: &'a str, result: &'a HostTensor, measured: &'a MeasuredOutput) -> Self {
        let reference = match &measured.check.tolerance {
            Tolerance::Fixed(reference, _) => reference.to_f64_vec(),
            Tolerance::Budget(budget) => budget.estimate.values().to_vec(),
        };
        let readings = measured.check.verdicts(result);
        Self {
            name,
            result,
            measured,
            values: result.to_f64_vec(),
            reference,
            ratios: ErrorRatios::new(&readings, result.shape()),
            readings,
        }
    }

    pub fn picture(&self, title: String) -> ErrorMap {
        ErrorMap { title, ratios: self.ratios.clone() }
    }

    /// The `classes` table, which counts the elements for each pair of a class in the reference and
    /// a class in the result. The classes are finite, +Inf, -Inf and NaN.
    pub fn classes(&self) -> Row {
        const NAMES: [&str; 4] = ["finite", "+Inf", "-Inf", "NaN"];
        let dtype = self.result.dtype();
        let rounded =
            HostTensor::from_f64(self.reference.clone(), self.result.shape(), dtype).to_f64_vec();
        let counts = distance(&self.values, &rounded, FloatFormat::of(dtype)).classes;
        let changes = FloatClass::ALL
            .iter()
            .flat_map(|&from| FloatClass::ALL.map(|to| (from as usize, to as usize)));
        let line = |(from, to): (usize, usize)| {
            vec![NAMES[from].to_owned(), NAMES[to].to_owned(), counts[from][to].to_string()]
        };
        Row::table(
            "classes",
            &["reference", self.name, "elements"],
            changes.filter(|&(from, to)| counts[from][to] > 0).map(line),
        )
    }

    /// Suggests tolerances that would pass: the smallest `atol` if the rest of the rule is kept,
    /// and the smallest `ulp` on its own. `None` unless float elements break an explicit tolerance.
    pub fn smallest_rule(&self) -> Option<String> {
        let Tolerance::Fixed(_, allowance) = &self.measured.check.tolerance else { return None };
        let (dtype, mut atol, mut ulp) = (self.result.dtype(), 0f64, 0);
        for ((reading, &value), &wanted) in
            self.readings.iter().zip(&self.values).zip(&self.reference)
        {
            let ElementVerdict::Number { ratio, .. } = *reading else { continue };
            let (error, relative) = ((value - wanted).abs(), allowance.rtol * wanted.abs());
            if ratio > 0.0 {
                ulp = ulp.max(float::ulp_distance(value, wanted, dtype));
            }
            if ratio > 1.0 {
                atol = atol.max(if relative == 0.0 { error } else { error.next_up() - relative });
            }
        }
        let kept =
            if allowance.rtol > 0.0 || allowance.ulp > 0 { " in the current rule" } else { "" };
        (self.measured.tally.outside > 0 && dtype.is_float())
            .then(|| format!("`atol = {}`{kept}, or `ulp = {ulp}` alone", round_up(atol)))
    }
}

/// The `accuracy` row, which says whether `result` or the eager result is closer to the exact
/// result.
pub(super) fn accuracy(
    variant: &str,
    result: &HostTensor,
    eager: &HostTensor,
    exact: &HostTensor,
) -> Row {
    let [own, other] = [result, eager].map(|tensor| {
        distance(&tensor.to_f64_vec(), exact.as_slice(), FloatFormat::of(result.dtype()))
    });
    let (sentence, [first, second]) = match own.rms.total_cmp(&other.rms) {
        // `classes[0][0]` counts the elements that are finite here and in the exact result.
        _ if other.classes[0][0] < own.classes[0][0] => (
            format!("eager has Inf or NaN; on the finite elements, {variant} against eager has"),
            [own, other],
        ),
        std::cmp::Ordering::Less => {
            (format!("{variant} is closer to exact than eager:"), [own, other])
        }
        std::cmp::Ordering::Equal => {
            (format!("{variant} and eager are as close to exact:"), [own, other])
        }
        std::cmp::Ordering::Greater => {
            (format!("eager is closer to exact than {variant}:"), [other, own])
        }
    };
    let [worst, other_worst, rms, other_rms] =
        [first.max_ulp, second.max_ulp, first.rms, second.rms].map(short);
    Row::text(
        "accuracy",
        format!(
            "{sentence} RMS error {rms} against {other_rms}, worst error {worst} against {other_worst} ulp"
        ),
    )
}
