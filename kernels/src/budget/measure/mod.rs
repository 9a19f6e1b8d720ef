//! Measures a tensor against a reference. The caller sets the tolerance and decides the verdict.
//! The loops over elements are here because users build this crate optimised.

mod bits;
mod branches;
pub mod conversion;
mod distance;
mod lost;
mod probes;
mod ratios;
mod screen;
mod tolerance;
mod trend;

pub use bits::{differences, nan_flags};
pub use distance::{TensorDistance, distance};
pub use lost::{ErrorSizes, Magnitudes};
pub use probes::SensitivityProbes;
pub use ratios::{ErrorRatios, FailingElements};
pub use tolerance::{
    Budget, EagerResult, ElementVerdict, ExplicitTolerance, Tolerance, ToleranceCheck,
};
pub use trend::ErrorTrend;

use crate::HostTensor;
use crate::host::threads;
use crate::rounding::limits::Averages;
use crate::tensor::float::FloatFormat;
use crate::tensor::raw;
use std::ops::Range;

/// The number of elements in one unit of work for a thread.
const CHUNK: usize = 1 << 14;
/// How many example positions are kept for each kind of mismatch.
const EXAMPLES: usize = 5;

/// A count of elements, with the positions of the first few.
#[derive(Clone, Debug, Default)]
pub struct ElementCount {
    /// The number of elements.
    pub count: usize,
    /// The row-major positions of the first few elements.
    pub first: Vec<usize>,
}

impl ElementCount {
    /// Counts the element at row-major position `flat`.
    pub fn push(&mut self, flat: usize) {
        self.count += 1;
        if self.first.len() < EXAMPLES {
            self.first.push(flat);
        }
    }

    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first.extend(later.first);
        self.first.truncate(EXAMPLES);
    }
}

/// The verdicts on all elements of a tensor, summed up. A ratio is an element's error divided by
/// its allowed error.
#[derive(Clone, Debug, Default)]
pub struct ErrorSummary {
    /// The number of finite elements that are further off than allowed.
    pub outside: usize,
    /// The largest ratios of error to allowed error, largest first, each with its element's
    /// position.
    pub worst: Vec<(f64, usize)>,
    /// The largest ratio of an error to its allowed error, or 0 if there is none.
    pub max_ratio: f64,
    /// Elements of another class (finite, +Inf, -Inf or NaN) than the reference.
    pub wrong_class: ElementCount,
    /// Zeros with the wrong sign, if the check distinguishes -0 from +0.
    pub wrong_sign: ElementCount,
    /// Elements that are Inf or NaN, whether or not the reference agrees.
    pub nonfinite: ElementCount,
    /// The number of elements whose budget is infinite, so that any value passes.
    pub unbounded: usize,
    /// The number of elements skipped because they or the reference are Inf or NaN.
    pub skipped: usize,
    /// The number of elements that are skipped as Inf or NaN although the reference is finite
    /// there.
    pub hidden: usize,
    /// Elements that pass only because the eager reference overflows to the same result.
    pub as_eager: ElementCount,
    /// The size of the errors beside that of the values, under a rounding budget.
    pub sizes: ErrorSizes,
    /// The weighted sum of the squared ratios of error to allowed error, and the sum of the
    /// weights. `normalised` weights all elements equally, and `raw` each by its squared allowed
    /// error.
    squares: Averages<[f64; 2]>,
}

impl ErrorSummary {
    /// The positions of the worst elements. Those of the wrong class or sign come first.
    pub fn worst_positions(&self) -> impl Iterator<Item = usize> {
        let misplaced = self.wrong_class.first.iter().chain(&self.wrong_sign.first);
        misplaced.chain(self.worst.iter().map(|(_, flat)| flat)).copied()
    }

    /// The root mean square of the ratios of error to allowed error, both unweighted (`normalised`)
    /// and weighted by the squared allowed error (`raw`). Elements that are allowed no error are
    /// left out.
    pub fn rms_ratios(&self) -> Averages<f64> {
        let rms =
            |[sum, weights]: [f64; 2]| if weights > 0.0 { (sum / weights).sqrt() } else { 0.0 };
        Averages { normalised: rms(self.squares.normalised), raw: rms(self.squares.raw) }
    }

    fn add_squares(&mut self, more: Averages<[f64; 2]>) {
        for at in 0..2 {
            self.squares.normalised[at] += more.normalised[at];
            self.squares.raw[at] += more.raw[at];
        }
    }

    fn add(&mut self, flat: usize, value: f64, verdict: ElementVerdict) {
        self.sizes = ErrorSizes::UNKNOWN;
        if !value.is_finite() {
            self.nonfinite.push(flat);
        }
        match verdict {
            ElementVerdict::Number { ratio, allowed } => {
                self.add_ratio(flat, ratio);
                if allowed > 0.0 {
                    let raw = [(ratio * allowed).powi(2), allowed * allowed];
                    self.add_squares(Averages { normalised: [ratio * ratio, 1.0], raw });
                }
            }
            ElementVerdict::SameClass => {}
            ElementVerdict::WrongClass => self.wrong_class.push(flat),
            ElementVerdict::WrongSign => self.wrong_sign.push(flat),
            ElementVerdict::AsEager => self.as_eager.push(flat),
            ElementVerdict::Unbounded => self.unbounded += 1,
            ElementVerdict::Skipped => self.skipped += 1,
        }
    }

    #[inline]
    fn add_ratio(&mut self, flat: usize, ratio: f64) {
        self.outside += usize::from(ratio > 1.0);
        if ratio > self.least_ranked() {
            self.max_ratio = self.max_ratio.max(ratio);
            self.rank([(ratio, flat)]);
        }
    }

    /// The value that an element's ratio of error to allowed error has to exceed to enter `worst`.
    #[inline]
    fn least_ranked(&self) -> f64 {
        self.worst.get(EXAMPLES - 1).map_or(0.0, |last| last.0)
    }

    fn rank(&mut self, more: impl IntoIterator<Item = (f64, usize)>) {
        self.worst.extend(more);
        self.worst.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.worst.truncate(EXAMPLES);
    }

    fn merge(mut self, later: Self) -> Self {
        self.outside += later.outside;
        self.max_ratio = self.max_ratio.max(later.max_ratio);
        self.rank(later.worst);
        self.wrong_class.merge(later.wrong_class);
        self.wrong_sign.merge(later.wrong_sign);
        self.nonfinite.merge(later.nonfinite);
        self.unbounded += later.unbounded;
        self.skipped += later.skipped;
        self.hidden += later.hidden;
        self.as_eager.merge(later.as_eager);
        self.sizes.merge(later.sizes);
        self.add_squares(later.squares);
        self
    }
}

impl ToleranceCheck {
    /// Measures every element of `tensor`, which must have the reference's shape.
    pub fn summarise(&self, tensor: &HostTensor, threads: usize) -> ErrorSummary {
        let tensor = raw::dense(tensor);
        let of_chunk = |chunk: usize| {
            let range = chunk * CHUNK..tensor.len().min((chunk + 1) * CHUNK);
            if let Some(max_ratio) = screen::clearly_within(self, &tensor, range.clone()) {
                return ErrorSummary { max_ratio, ..ErrorSummary::default() };
            }
            let values = self.values(&tensor, range.clone());
            let (mut summary, mut measures) =
                (ErrorSummary::default(), screen::BlockMeasures::new());
            for (start, block) in range.step_by(screen::BLOCK).zip(values.chunks(screen::BLOCK)) {
                if measures.add(&mut summary, self, start, block) {
                    continue;
                }
                self.judge_all(start, block, |flat, value, verdict| {
                    summary.add(flat, value, verdict);
                    let is_hidden = verdict == ElementVerdict::Skipped && self.is_number(flat);
                    summary.hidden += usize::from(is_hidden);
                });
            }
            summary
        };
        let chunks = threads::map(threads, tensor.len().div_ceil(CHUNK), of_chunk);
        chunks.into_iter().fold(ErrorSummary::default(), ErrorSummary::merge)
    }

    /// The root mean square error divided by its limit. It is taken both over the errors in
    /// standard deviations and over the plain errors, and the worse counts. It is 0 under an
    /// explicit tolerance, which has no such limit.
    pub fn rms_share(&self, summary: &ErrorSummary) -> f64 {
        match &self.tolerance {
            Tolerance::Budget(budget) => {
                let (ratios, limits) = (summary.rms_ratios(), budget.estimate.rms_limits());
                budget.deviations
                    * f64::max(ratios.normalised / limits.normalised, ratios.raw / limits.raw)
            }
            Tolerance::Fixed(..) => 0.0,
        }
    }

    /// True if a tensor with this summary passes.
    pub fn is_within(&self, summary: &ErrorSummary) -> bool {
        summary.outside + summary.wrong_class.count + summary.wrong_sign.count == 0
            && self.rms_share(summary) <= 1.0
    }

    /// True if the reference's element is still finite after rounding to the dtype.
    fn is_number(&self, flat: usize) -> bool {
        crate::tensor::float::round(self.reference(flat), self.dtype).is_finite()
    }
}

/// True if a reference value of magnitude `size` is zero apart from `f64` rounding error.
#[inline]
fn is_zero_within(size: f64, deviation: f64) -> bool {
    /// The f64 reference's own rounding error is far below this fraction of the standard deviation
    /// that a kernel in any less precise type gets.
    const F64_ERROR: f64 = 1.0 / (1 << 20) as f64;
    size <= if deviation.is_finite() { F64_ERROR * deviation } else { 0.0 }
}

/// Cuts `ranges` of row-major positions into pieces of work, each of at most [`CHUNK`] elements.
fn pieces(ranges: &[Range<usize>]) -> Vec<Vec<Range<usize>>> {
    let (mut pieces, mut room) = (Vec::<Vec<_>>::new(), 0);
    for mut range in ranges.iter().cloned() {
        while !range.is_empty() {
            if room == 0 {
                pieces.push(vec![]);
                room = CHUNK;
            }
            let taken = range.start..range.end.min(range.start + room);
            (range.start, room) = (taken.end, room - taken.len());
            pieces.last_mut().expect("one was added").push(taken);
        }
    }
    pieces
}

/// Calls `work` with the elements of two dense tensors in the ranges of a `piece`.
fn with_values<T>(
    tensors: &[HostTensor; 2],
    piece: &[Range<usize>],
    work: impl FnOnce(&mut [f64], &mut [f64]) -> T,
) -> T {
    let [mut a, mut b] = tensors.each_ref().map(|tensor| {
        let (mut values, mut at) = (vec![0.0; piece.iter().map(Range::len).sum()], 0);
        for range in piece {
            raw::read(tensor, range.start, &mut values[at..][..range.len()]);
            at += range.len();
        }
        values
    });
    work(&mut a, &mut b)
}

/// The positions where `tensor` misses a finite element of `exact` by over a quarter of that
/// element's magnitude, or of the mean magnitude if that is larger.
pub fn gross_errors(tensor: &HostTensor, exact: &[f64]) -> Vec<usize> {
    let format = FloatFormat::of(tensor.dtype());
    let is_number = |x: &f64| x.is_finite() && !format.overflows(*x);
    let typical =
        exact.iter().filter(|x| is_number(x)).map(|x| x.abs()).sum::<f64>() / exact.len() as f64;
    let allowed = |wanted: f64| (wanted.abs().max(typical) / 4.0).max(format.quantum());
    let is_near = |value: f64, wanted: f64| (value - wanted).abs() <= allowed(wanted);
    let pairs = tensor.to_f64_vec().into_iter().zip(exact).enumerate();
    let gross = pairs.filter(|&(_, (value, wanted))| is_number(wanted) && !is_near(value, *wanted));
    gross.map(|(flat, _)| flat).collect()
}
