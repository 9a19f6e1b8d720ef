//! Chooses the sizes at which a test with `#[dim]` parameters runs, and shrinks a failure to the
//! smallest sizes that fail.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use tensor_parity_kernels::tensor::{random::RandomStream, shape};

/// A test with several `#[dim]` parameters runs all combinations of their sizes if there are at
/// most this many. Otherwise it runs a subset.
const MAX_RUNS: usize = 128;
/// While one `#[dim]` parameter goes through its sizes, the others stay at or below this size to
/// keep the runs cheap.
const SMALL: usize = 65;

/// A graph function's `#[dim]` parameter, with the sizes at which the test runs.
pub struct Dim {
    pub(super) name: &'static str,
    /// The sizes to run, in ascending order. Empty if the parameter's range is empty.
    pub(super) sizes: Vec<usize>,
}

impl Dim {
    /// Chooses the sizes to run within `range`: those below 8, and those at or next to a common
    /// tile width or an end of the range.
    pub fn new(name: &'static str, range: impl RangeBounds<usize>) -> Self {
        let end = |bound: Bound<&usize>| {
            if let Bound::Included(&end) | Bound::Excluded(&end) = bound { end } else { 0 }
        };
        let (low, high) = (end(range.start_bound()), end(range.end_bound()));
        // The widths of SIMD vectors and tiles are powers of two, or three times a power of two.
        let widths = (3..40).map(|power| 1usize << power).chain([12, 24, 48, 96, 192, 384, 768]);
        let near = widths
            .chain([low, high, high.saturating_sub(1)])
            .flat_map(|width| [width.saturating_sub(1), width, width.saturating_add(1)]);
        let sizes: BTreeSet<usize> =
            (0..8).chain(near).filter(|size| range.contains(size)).collect();
        Self { name, sizes: sizes.into_iter().collect() }
    }

    /// The range from the smallest size to the largest. Panics if there are no sizes.
    pub(super) fn range(&self) -> RangeInclusive<usize> {
        self.sizes[0]..=self.sizes[self.sizes.len() - 1]
    }
}

/// The combinations of sizes to run, with one size for each dim, smallest first. Every size of
/// every dim occurs in at least one combination.
pub(super) fn combinations(dims: &[Dim]) -> Vec<Vec<usize>> {
    let count = dims.iter().fold(1usize, |count, dim| count.saturating_mul(dim.sizes.len()));
    let mut runs: Vec<Vec<usize>> = if count <= MAX_RUNS || dims.len() == 1 {
        let lens: Vec<usize> = dims.iter().map(|dim| dim.sizes.len()).collect();
        let run = |flat| {
            let positions = shape::unravel(flat, &lens);
            positions.into_iter().zip(dims).map(|(at, dim)| dim.sizes[at]).collect()
        };
        (0..count).map(run).collect()
    } else {
        sample(dims)
    };
    runs.sort_by_key(|sizes| (volume(sizes), sizes.clone()));
    runs.dedup();
    runs
}

fn volume(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |volume, &size| volume.saturating_mul(size.max(1)))
}

/// The combinations of sizes to run when there are too many to run all: all dims at their smallest,
/// all at their largest, each size of each dim with small random sizes for the others, and all dims
/// growing together.
fn sample(dims: &[Dim]) -> Vec<Vec<usize>> {
    let mut random = RandomStream::new(0, "sizes");
    let ends = |last: bool| {
        dims.iter().map(|dim| dim.sizes[if last { dim.sizes.len() - 1 } else { 0 }]).collect()
    };
    let mut runs: Vec<Vec<usize>> = vec![ends(false), ends(true)];
    for (at, dim) in dims.iter().enumerate() {
        for &size in &dim.sizes {
            let is_covered =
                size <= SMALL && runs[2..].iter().filter(|run| run[at] == size).count() >= 2;
            let mut random_small = |other: &Dim| {
                other.sizes[random.below(other.sizes.partition_point(|&size| size <= SMALL).max(1))]
            };
            let mut run: Vec<usize> = dims.iter().map(&mut random_small).collect();
            run[at] = size;
            runs.extend((!is_covered).then_some(run));
        }
    }
    let nearest = |dim: &Dim, size: usize| {
        dim.sizes[dim.sizes.partition_point(|&other| other <= size).max(1) - 1]
    };
    let together = [1, 2, 3, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257]
        .map(|size| dims.iter().map(|dim| nearest(dim, size)).collect());
    runs.into_iter().chain(together).collect()
}

/// The few combinations of sizes at which stress inputs and strided layouts are tested: one of
/// small odd sizes, one of powers of two, and one of large sizes.
pub(super) fn representatives(dims: &[Dim]) -> Vec<Vec<usize>> {
    let longest = if dims.len() == 1 { 1 << 14 } else { 129 };
    let pick = |limit: usize, is_wanted: fn(usize) -> bool| -> Vec<usize> {
        let of_dim = |dim: &Dim| {
            let below = &dim.sizes[..dim.sizes.partition_point(|&size| size <= limit).max(1)];
            below.iter().copied().rfind(|&size| is_wanted(size)).unwrap_or(below[below.len() - 1])
        };
        dims.iter().map(of_dim).collect()
    };
    let mut runs = vec![
        pick(33, |size| size % 2 == 1),
        pick(64, usize::is_power_of_two),
        pick(longest, |_| true),
    ];
    runs.dedup();
    runs
}

/// Further combinations of sizes for stress inputs and layouts, at the upper ends of the ranges
/// that [`representatives`] does not reach: each such dim at its end with the others small, and
/// then all dims at their ends.
///
/// The same follows with the largest odd sizes, since kernels often break in the tail of a loop.
pub(super) fn longest(dims: &[Dim]) -> Vec<Vec<usize>> {
    let mut known = representatives(dims);
    let (small, reached, start) = (known[0].clone(), known[known.len() - 1].clone(), known.len());
    let ends: Vec<usize> = dims.iter().map(|dim| *dim.range().end()).collect();
    let largest_odd =
        |dim: &Dim| *dim.sizes.iter().rfind(|&size| size % 2 == 1).unwrap_or(&dim.sizes[0]);
    for ends in [ends, dims.iter().map(largest_odd).collect()] {
        let beyond = || (0..dims.len()).filter(|&at| ends[at] > reached[at]);
        let alone = beyond().map(|at| shape::with_size(&small, at, ends[at]));
        for sizes in alone.chain(beyond().next().map(|_| ends.clone())) {
            known.extend((!known.contains(&sizes)).then_some(sizes));
        }
    }
    known.split_off(start)
}

/// Combinations of unequal sizes at which to test strided layouts, since a kernel that takes a
/// stride from the wrong axis gives correct results when the sizes are equal. For each ordered pair
/// of dims, it picks up to two small combinations in which the first dim is longer: the largest
/// one, and the one with the largest ratio.
pub(super) fn unequal(dims: &[Dim]) -> Vec<Vec<usize>> {
    let swept = combinations(dims);
    let mut chosen: Vec<Vec<usize>> = vec![];
    for (long, short) in (0..dims.len()).flat_map(|a| (0..dims.len()).map(move |b| (a, b))) {
        let is_small = |(&size, dim): (&usize, &Dim)| {
            size <= SMALL.max(dim.sizes[0]) && (size > 1 || *dim.range().end() <= 1)
        };
        let is_fit = |sizes: &&Vec<usize>| {
            sizes[long] > sizes[short] && sizes.iter().zip(dims).all(is_small)
        };
        let fitting = || swept.iter().filter(is_fit);
        let most_unequal = fitting().max_by_key(|sizes| sizes[long] / sizes[short].max(1));
        for sizes in [fitting().next_back(), most_unequal] {
            chosen.extend(sizes.filter(|sizes| !chosen.contains(sizes)).cloned());
        }
    }
    chosen
}

/// Shrinks the failing `sizes` to the smallest for which `fails` is true. It shrinks one dim at a
/// time, until no dim gets smaller.
pub(super) fn shrink(
    dims: &[Dim],
    mut sizes: Vec<usize>,
    fails: &mut dyn FnMut(&[usize]) -> bool,
) -> Vec<usize> {
    loop {
        let before = sizes.clone();
        for (at, dim) in dims.iter().enumerate() {
            let mut fails_at = |size: usize| fails(&shape::with_size(&sizes, at, size));
            let mut smaller = dim.sizes.iter().copied().take_while(|&size| size < sizes[at]);
            let mut high = smaller.find(|&size| fails_at(size)).unwrap_or(sizes[at]);
            // The smallest failing size may lie between two swept sizes, so search that interval.
            let mut low = dim.sizes.iter().copied().rfind(|&size| size < high).unwrap_or(high);
            while high - low > 1 {
                let middle = if high - low <= 16 { low + 1 } else { low.midpoint(high) };
                if fails_at(middle) { high = middle } else { low = middle }
            }
            sizes[at] = high;
        }
        if sizes == before || dims.len() == 1 {
            return sizes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_has_the_ends_and_the_neighbours_of_tile_widths() {
        assert_eq!(
            Dim::new("n", 5..40).sizes,
            [5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 38, 39]
        );
    }

    #[test]
    fn several_dims_cover_every_size_in_a_bounded_number_of_runs() {
        let dims = ["m", "k", "n"].map(|name| Dim::new(name, 1..=1025));
        let runs = combinations(&dims);
        assert!(runs.len() <= dims.iter().map(|dim| dim.sizes.len()).sum::<usize>() + 17);
        for (at, dim) in dims.iter().enumerate() {
            assert!(dim.sizes.iter().all(|&size| runs.iter().any(|run| run[at] == size)));
        }
    }

    #[test]
    fn the_longest_runs_reach_the_end_of_each_range_and_the_odd_size_below_it() {
        assert!(longest(&[Dim::new("n", 1..=4097)]).is_empty());
        assert_eq!(longest(&[Dim::new("n", 1..=1 << 16)]), [[65536], [65535]]);
        let dims = [Dim::new("m", 1..=64), Dim::new("n", 1..=513)];
        assert_eq!(longest(&dims), [[33, 513], [64, 513], [63, 513]]);
    }

    #[test]
    fn each_dim_is_once_longer_than_each_other() {
        let runs = unequal(&["m", "k", "n"].map(|name| Dim::new(name, 1..=33)));
        for (a, b) in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)] {
            assert!(runs.iter().any(|run| run[a] > run[b] && run[b] > 1), "{runs:?}");
        }
    }

    #[test]
    fn shrinking_finds_a_boundary_between_swept_sizes() {
        let dims = [Dim::new("m", 1..=64), Dim::new("n", 1..=4097)];
        assert_eq!(
            shrink(&dims, vec![33, 2049], &mut |sizes| sizes[0] > 2 && sizes[1] > 1500),
            [3, 1501]
        );
    }
}
