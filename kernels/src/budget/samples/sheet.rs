//! From what an operation says of its result to that result's deviations and samples.

use super::calibration::{Calibration, sum};
use super::draws::{follows_values, uniform};
use super::{BLOCK, Energies, MAX_SAMPLES, SAMPLE_STEP, Sample};
use crate::budget::estimate::{Deviation, Estimate};
use crate::budget::precision::Precision;
use crate::{pages, shape, simd, threads};
use std::ops::Range;
use std::sync::OnceLock;

/// What an operation says of one element of its result.
#[derive(Clone, Copy, Default)]
pub(in crate::budget) struct Entry {
    pub value: f64,
    /// The variance of the error that the operation's samples carry here, if all its sources were
    /// unrelated. Infinity means that a sound result may be anything.
    pub carried: f64,
    /// The variance of the element's own roundings.
    pub own: f64,
    /// The deviation of an error that pulls all elements at once, with its direction here.
    pub drift: f64,
}

impl Entry {
    /// The entry, given whether one of the elements that it is computed from may be anything.
    #[inline]
    pub fn checked(self, is_open: bool) -> Self {
        let carried = if self.value.is_finite() { self.carried } else { 0.0 };
        Self { carried: if is_open { f64::INFINITY } else { carried }, ..self }
    }
}

/// Consecutive entries of a result, and the samples that the operation carries to them.
#[derive(Default)]
pub(in crate::budget) struct Sheet {
    pub value: Vec<f64>,
    /// If the rounding is that of adding this to a stored value, and else NaN.
    pub addend: Vec<f64>,
    /// The expected variance in all.
    variance: Vec<f64>,
    own: Vec<f64>,
    drift: Vec<f64>,
    /// One over the expected deviation, or 0 for an element that has no sample.
    pub weight: Vec<f64>,
    /// Sample after sample, each error times its element's weight. Empty if none is carried.
    errors: Vec<f32>,
}

impl Sheet {
    /// Starts again with `len` entries.
    #[inline(always)]
    pub fn write(&mut self, len: usize, mut entry: impl FnMut(usize) -> (Entry, f64)) {
        let Self { value, addend, variance, own, drift, weight, errors } = self;
        errors.clear();
        let [value, addend, variance, own, drift, weight] =
            [value, addend, variance, own, drift, weight].map(|array| {
                array.resize(len, 0.0);
                &mut array[..len]
            });
        for at in 0..len {
            let (entry, added) = entry(at);
            let total = entry.carried + entry.own + entry.drift * entry.drift;
            // Inf and NaN have no error, but a number whose error is no number may be anything.
            let is_settled = !entry.value.is_finite() && entry.carried != f64::INFINITY;
            let total = if total.is_nan() { f64::INFINITY } else { total };
            (value[at], addend[at], own[at], drift[at]) =
                (entry.value, added, entry.own, entry.drift);
            variance[at] = if is_settled { 0.0 } else { total };
        }
        for (weight, &variance) in weight.iter_mut().zip(&*variance) {
            *weight = if variance > 0.0 { 1.0 / variance.sqrt() } else { 0.0 };
        }
    }

    /// The weights, and for each sample the errors to be filled in, which start as zeros.
    #[inline(always)]
    pub fn errors(&mut self, samples: usize) -> (&[f64], impl Iterator<Item = &mut [f32]>) {
        self.errors.resize(samples * self.value.len(), 0.0);
        (&self.weight, self.errors.chunks_mut(self.value.len().max(1)))
    }
}

/// The part of a result that one thread writes.
pub(in crate::budget) struct Piece<'a> {
    /// The row-major position of its first element.
    pub first: usize,
    pub value: &'a mut [f64],
    pub deviation: &'a mut [Deviation],
    /// Empty if nothing reads the samples.
    pub samples: Vec<&'a mut [Sample]>,
    precision: &'a Precision,
    drifts: &'a OnceLock<[f32; MAX_SAMPLES]>,
    energies: Energies,
}

/// A result that `work` writes in pieces of `len` elements. Its memory is that of `reused` as far as
/// that has any, and until an element is committed it holds what it did.
pub(in crate::budget) fn fill(
    to: &[usize],
    precision: &Precision,
    len: usize,
    reused: Option<Estimate>,
    work: impl Fn(&mut Piece<'_>) + Sync,
) -> Estimate {
    let (count, sampler) = (shape::count(to), precision.sampler);
    let Estimate { mut value, mut deviation, mut samples, .. } = reused.unwrap_or_default();
    if value.is_empty() {
        value = pages::zeros(count);
    }
    if deviation.is_empty() {
        deviation = pages::zeros(count);
    }
    if sampler.are_read {
        samples.resize_with(sampler.count, || pages::zeros(count));
    }

    let (drifts, len) = (OnceLock::new(), len.max(1));
    let mut of_samples: Vec<_> = samples.iter_mut().map(|errors| errors.chunks_mut(len)).collect();
    let parts = value.chunks_mut(len).zip(deviation.chunks_mut(len)).enumerate();
    let pieces = parts.map(|(at, (value, deviation))| Piece {
        first: at * len,
        value,
        deviation,
        samples: of_samples.iter_mut().flat_map(Iterator::next).collect(),
        precision,
        drifts: &drifts,
        energies: Energies::default(),
    });
    let energies = threads::map_owned(sampler.threads, pieces.collect(), |mut piece| {
        work(&mut piece);
        piece.energies
    });
    let energies = energies.into_iter().fold(Energies::default(), Energies::merge);
    Estimate { deviation, samples, energies, ..Estimate::exact(to, value) }
}

impl Piece<'_> {
    pub fn len(&self) -> usize {
        self.value.len()
    }

    /// Writes a sheet's entries, from the piece's element `at` on.
    pub fn commit(&mut self, at: usize, sheet: &mut Sheet) {
        let len = sheet.value.len();
        self.value[at..][..len].copy_from_slice(&sheet.value);
        let carries = !sheet.errors.is_empty();
        sheet.errors.resize(self.precision.sampler.count * len, 0.0);
        for start in (0..len).step_by(BLOCK) {
            let block = start..len.min(start + BLOCK);
            simd::widest(
                #[inline(always)]
                || self.commit_block(at + start, sheet, block, carries),
            );
        }
    }

    #[inline(always)]
    fn commit_block(&mut self, at: usize, sheet: &mut Sheet, block: Range<usize>, carries: bool) {
        let (len, sampler) = (block.len().min(BLOCK), self.precision.sampler);
        let fresh = Fresh::new(sheet, block.clone(), self.first + at, self.precision);
        let count = sum(&fresh.errs[..len], |errs| errs);
        let mut variances = [1.0; BLOCK];
        if count > 0.0 {
            let has_drift = fresh.drift[..len].iter().any(|&drift| drift != 0.0);
            let drifts = has_drift.then(|| self.drifts.get_or_init(|| sampler.drifts()));
            let (mut sampled, mut energies) = ([0.0; BLOCK], [0.0; MAX_SAMPLES]);
            for (sample, errors) in sheet.errors.chunks_mut(sheet.value.len()).enumerate() {
                let errors = &mut errors[block.start..][..len];
                fresh.add_to(errors, sample, drifts.map_or(0.0, |all| all[sample]), &mut sampled);
                energies[sample] = sum(errors, |error| error * error) / count;
            }
            if carries {
                let energies = &energies[..sampler.count];
                variances = fresh.calibrate(&mut sampled[..len], energies, count);
            }
        }

        let mut scales = [0.0; BLOCK];
        let (expected, deviations) = (&sheet.variance[block.start..], &mut self.deviation[at..]);
        for (i, (deviation, expected)) in deviations[..len].iter_mut().zip(expected).enumerate() {
            let factor = variances[i].sqrt();
            *deviation = Deviation::new(expected.sqrt() * f64::from(factor));
            scales[i] = fresh.errs[i] / factor;
        }
        for (sample, errors) in sheet.errors.chunks_mut(sheet.value.len()).enumerate() {
            let errors = &mut errors[block.start..][..len];
            errors.iter_mut().zip(&scales).for_each(|(error, scale)| *error *= scale);
            if let Some(kept) = self.samples.get_mut(sample) {
                kept[at..][..len].iter_mut().zip(errors).for_each(|(to, error)| *to = keep(*error));
            }
        }
        if self.samples.is_empty() {
            let samples =
                sheet.errors.chunks(sheet.value.len()).map(|errors| &errors[block.clone()]);
            self.energies.add(&self.deviation[at..][..len], samples);
        }
    }
}

/// The nearest sample to an error in deviations.
#[inline(always)]
fn keep(error: f32) -> Sample {
    /// Adding this leaves the nearest integer in the lowest bits.
    const INTEGER: f32 = (3 << 22) as f32;
    const MOST: f32 = Sample::MAX as f32;
    let steps = error / SAMPLE_STEP;
    let steps = if steps > -MOST { steps } else { -MOST };
    let steps = if steps < MOST { steps } else { MOST };
    (steps + INTEGER).to_bits() as Sample
}

/// The errors that arise in a block, in units of each element's expected deviation.
struct Fresh {
    /// 1 for an element that has an error and cannot be just anything, and else 0.
    errs: [f32; BLOCK],
    own: [f32; BLOCK],
    drift: [f32; BLOCK],
    phases: [u32; BLOCK],
    places: [u32; BLOCK],
}

impl Fresh {
    /// A share of the deviation below this changes nothing, and its square would be slow to compute with.
    const NEGLIGIBLE: f32 = 1e-12;

    #[inline(always)]
    fn new(sheet: &Sheet, block: Range<usize>, first: usize, precision: &Precision) -> Self {
        let (floats, keys, len) = ([0.0; BLOCK], [0; BLOCK], block.len().min(BLOCK));
        let mut fresh =
            Self { errs: floats, own: floats, drift: floats, phases: keys, places: keys };
        let [value, addend, own, drift, weight] =
            [&sheet.value, &sheet.addend, &sheet.own, &sheet.drift, &sheet.weight]
                .map(|array| &array[block.start..][..len]);
        let (format, sampler) = (precision.store.format, precision.sampler);
        for i in 0..len {
            let share = |x: f64| {
                if x.abs() > f64::from(Self::NEGLIGIBLE) && weight[i] > 0.0 {
                    x as f32
                } else {
                    0.0
                }
            };
            fresh.errs[i] = if weight[i] > 0.0 { 1.0 } else { 0.0 };
            fresh.own[i] = share(own[i] * weight[i] * weight[i]).sqrt();
            fresh.drift[i] = share(drift[i] * weight[i]);
            let is_addend = !addend[i].is_nan();
            let steps = if is_addend { addend[i] } else { value[i] } / format.ulp(value[i]);
            let keys = sampler.keys(first + i, steps, is_addend);
            (fresh.phases[i], fresh.places[i]) = (keys.phase, keys.place);
        }
        fresh
    }

    /// Adds one sample's fresh errors, and to `squares` all of its squares but those of the elements' own
    /// errors, which are known without sampling.
    #[inline(always)]
    fn add_to(&self, errors: &mut [f32], sample: usize, drift: f32, squares: &mut [f32; BLOCK]) {
        let keys = if follows_values(sample) { &self.phases } else { &self.places };
        for (i, error) in errors.iter_mut().take(BLOCK).enumerate() {
            let carried =
                if error.abs() > Self::NEGLIGIBLE && self.errs[i] > 0.0 { *error } else { 0.0 };
            let (earlier, own) =
                (carried + drift * self.drift[i], self.own[i] * uniform(keys[i], sample));
            squares[i] += earlier * (earlier + 2.0 * own);
            *error = earlier + own;
        }
    }

    /// Each element's variance over its expected one, from the `squares` of all samples.
    #[inline(always)]
    fn calibrate(&self, squares: &mut [f32], energies: &[f32], count: f32) -> [f32; BLOCK] {
        let per_sample = 1.0 / energies.len() as f32;
        for (i, square) in squares.iter_mut().take(BLOCK).enumerate() {
            // No error cancels further than the samples' own steps can show.
            let earlier = (*square * per_sample).max(SAMPLE_STEP * SAMPLE_STEP);
            *square = self.errs[i] * earlier + self.own[i] * self.own[i];
        }
        let (calibration, mut variances) =
            (Calibration::new(squares, energies, count), [1.0; BLOCK]);
        for ((variance, &sampled), &errs) in variances.iter_mut().zip(&*squares).zip(&self.errs) {
            *variance = if errs > 0.0 { calibration.variance(sampled) } else { 1.0 };
        }
        variances
    }
}
