//! Implements `assert_parity!`, which compares two tensors under an explicit tolerance. There is no
//! graph, and so no rounding budget.

use crate::checks::measured::MeasuredOutput;
use crate::checks::verdict::CheckOutcome;
use crate::checks::{Finding, gaps};
use crate::config::options::{NonFinite, Reference};
use crate::config::{self, NumericRule};
use crate::diagnose::elements::{Comparison, WorstElements};
use crate::diagnose::pattern;
use crate::host::unwind::or_panic;
use crate::report::{Report, Row};
use crate::{Output, Rule, Verdict};
use tensor_parity_kernels::budget::measure::{ExplicitTolerance, Tolerance};
use tensor_parity_kernels::tensor::{dtype, raw};
use tensor_parity_kernels::{Element, HostTensor, Result, ensure};

/// The types that `assert_parity!` can compare.
#[diagnostic::on_unimplemented(
    message = "`assert_parity!` cannot compare `{Self}`",
    label = "expected a slice, `Vec` or `HostTensor`"
)]
pub trait AssertedValues {
    /// The values as a dense tensor, and true if they have a shape of their own. A slice has none,
    /// and takes the shape of the other argument of `assert_parity!`.
    fn tensor(&self) -> (HostTensor, bool);
}

impl AssertedValues for HostTensor {
    fn tensor(&self) -> (HostTensor, bool) {
        (raw::dense(self), true)
    }
}

impl<T: Element> AssertedValues for [T] {
    fn tensor(&self) -> (HostTensor, bool) {
        (HostTensor::from_vec(self.to_vec(), [self.len()]), false)
    }
}

macro_rules! as_slice {
    ($([$($generics:tt)*] $type:ty,)*) => {$(
        impl<$($generics)*> AssertedValues for $type {
            fn tensor(&self) -> (HostTensor, bool) {
                self[..].tensor()
            }
        }
    )*};
}

as_slice!([T: Element] Vec<T>, [T: Element] Box<[T]>, [T: Element] Output<T>, [T: Element, const N: usize] [T; N],);

impl<V: AssertedValues + ?Sized> AssertedValues for &V {
    fn tensor(&self) -> (HostTensor, bool) {
        V::tensor(self)
    }
}

impl<V: AssertedValues + ?Sized> AssertedValues for &mut V {
    fn tensor(&self) -> (HostTensor, bool) {
        V::tensor(self)
    }
}

/// Panics with a report unless `actual` matches `expected` under `rule`.
#[track_caller]
pub fn assert_parity(
    actual: &(impl AssertedValues + ?Sized),
    expected: &(impl AssertedValues + ?Sized),
    rule: &Rule,
) {
    let report = or_panic(judge(actual.tensor(), expected.tensor(), rule));
    assert!(report.passed(), "{report}");
}

fn judge(
    (actual, has_shape): (HostTensor, bool),
    (expected, wants_shape): (HostTensor, bool),
    rule: &Rule,
) -> Result<Report> {
    rule.validate()?;
    let (found, wanted, dtype) = (actual.shape(), expected.shape(), actual.dtype());
    let fits =
        if has_shape && wants_shape { found == wanted } else { actual.len() == expected.len() };
    ensure!(fits, "assert_parity!: actual has shape {found:?}, but expected has {wanted:?}");
    // `expected` may have a more precise float type. For `ulp` it is rounded to the dtype of
    // `actual`, as the f64 reference is.
    let is_wider = dtype.is_float() && dtype::covers(expected.dtype(), dtype);
    ensure!(
        dtype == expected.dtype() || is_wider,
        "assert_parity!: actual is {dtype}, but expected is {}",
        expected.dtype()
    );
    let shape = if has_shape { found } else { wanted };
    let (actual, expected) = (raw::reshape(&actual, shape), raw::reshape(&expected, shape));

    let mut criteria = rule.criteria(dtype);
    let explicit = match criteria.numeric {
        NumericRule::Explicit(explicit, _) => explicit,
        NumericRule::Budget(_) => ExplicitTolerance::default(),
    };
    criteria.place = criteria.place.filter(|_| !criteria.uses_budget());
    criteria.numeric = NumericRule::Explicit(explicit, Reference::Eager);
    let tolerance = Tolerance::Fixed(expected.clone(), explicit);
    let measured = MeasuredOutput::new(tolerance, dtype, &actual, criteria);

    let is_forbidden =
        criteria.nonfinite() == NonFinite::Forbid && measured.tally.nonfinite.count > 0;
    let checked = match () {
        _ if measured.tally.wrong_class.count > 0 => {
            Finding::new(Verdict::NonFinite, "Inf or NaN does not match the expected values").into()
        }
        _ if is_forbidden => Finding::new(Verdict::NonFinite, "Inf or NaN is forbidden").into(),
        _ if !measured.is_within() => Finding::new(Verdict::Wrong, "outside your tolerance").into(),
        _ => gaps::inconclusive(&measured, &actual, "these values")
            .map(CheckOutcome::from)
            .unwrap_or_default(),
    };
    let (findings, _) = checked.decide(|_| criteria.allow_inconclusive);
    let Some(finding) = findings.into_iter().next() else {
        return Ok(Report::new("assert_parity!", vec![], String::new(), vec![]));
    };
    let mut rows = vec![Row::text("rule", criteria.describe(&config::describe(explicit)))];
    if finding.verdict != Verdict::Inconclusive {
        let beside = &[("expected", &expected)];
        let comparison = Comparison::new("actual", &actual, &measured);
        let worst = WorstElements { name: "actual", result: &actual, measured: &measured, beside };
        let forbidden = if is_forbidden { &measured.tally.nonfinite.first[..] } else { &[] };
        rows.extend(worst.rows("values", None, forbidden));
        if !measured.is_within() {
            rows.push(comparison.picture(String::new()).to_row());
            rows.extend(pattern::describe(&comparison).map(|words| Row::text("pattern", words)));
        }
        rows.extend((finding.verdict == Verdict::NonFinite).then(|| comparison.classes()));
        if let Some(smallest) = comparison.smallest_rule() {
            rows.push(Row::text("next", format!("the numbers would pass with {smallest}")));
        }
    }
    rows.extend(finding.rows);
    Ok(Report::new("assert_parity!", vec![finding.verdict], finding.headline, rows))
}
