//! The error of running sums.

use super::alike::Partners;
use super::estimate::{Estimate, Field};
use super::lines::Lines;
use super::precision::Precision;
use super::reduce::checked;
use super::summation::{self, Profile};
use crate::movement;

pub(super) fn cumsum(x: &Estimate, axis: usize, precision: &Precision) -> Estimate {
    let lines = Lines::new(x, axis);
    let covered = x.fields().map(|field| field.covers(axis));
    let accumulator = &precision.accumulator;
    let (mut values, mut variances, mut carried) = (vec![], vec![], vec![]);
    for line in lines.iter() {
        let finite = line.value.iter().take_while(|x| x.is_finite()).count();
        let alike = Profile::of(&line.value[..finite], &Partners::new(finite), accumulator).alike;
        let echo = lines.partners.echo(line.value, line.variance);
        let echo = echo
            / line.variance.iter().map(|x| x.sqrt()).sum::<f64>().powi(2).max(f64::MIN_POSITIVE);
        let mut prefix = Profile { alike, ..Profile::default() };
        let (mut inherited, mut deviations, mut fields) = (0.0, 0.0, [0.0; 2]);
        let mut grid = f64::INFINITY;
        for (i, &term) in line.value.iter().enumerate() {
            prefix.len += 1.0;
            prefix.sum += term;
            prefix.squares += term * term;
            prefix.partials += prefix.sum * prefix.sum;
            prefix.absorbed +=
                if term.abs() <= accumulator.format.ulp(prefix.sum) / 2.0 { term } else { 0.0 };
            grid = grid.min(summation::grid(&[term]));
            inherited += line.variance(i);
            deviations += line.variance(i).sqrt();
            (0..2).filter(|&f| covered[f]).for_each(|f| fields[f] += line.fields[f][i]);
            let cross =
                (echo * deviations * deviations).max(fields[0] * fields[0] + fields[1] * fields[1]);
            let is_lossless = !precision.dtype.is_float()
                || inherited == 0.0
                    && summation::is_lossless(
                        grid,
                        (prefix.len * prefix.squares).sqrt(),
                        accumulator,
                    );
            let running =
                inherited + cross + if is_lossless { 0.0 } else { prefix.variance(accumulator) };
            let is_held = is_lossless && precision.store.holds(prefix.sum);
            let stored = if is_held { 0.0 } else { precision.store.variance(prefix.sum) };
            values.push(prefix.sum);
            variances.push(checked(prefix.sum, running + stored, inherited == f64::INFINITY));
            carried.push(running.sqrt());
        }
    }
    let [values, variances, carried] =
        [values, variances, carried].map(|lines| movement::from_lines(lines, &x.shape, axis));
    let mut out = Estimate::new(&x.shape, values, variances);
    // Each sum carries the errors of all before it, so a line has about one error of its own.
    let share = out.share(|flat| carried[flat] * carried[flat]);
    out.spread = share * x.spread.max(1.0 / (lines.count.max(1) as f64).sqrt());
    out.shared = Field { axes: 1 << axis | x.shared.axes, deviation: carried };
    out
}
