//! The orders in which vector lanes, warps, tensor cores and atomics add.

pub const WARP: usize = 32;

/// Returns one accumulator for each lane. Lane `l` folds the indices `l`, `l + lanes`, and so on.
pub fn strided<A: Copy>(
    lanes: usize,
    len: usize,
    start: A,
    step: impl Fn(A, usize) -> A,
) -> Vec<A> {
    (0..lanes).map(|lane| (lane..len).step_by(lanes).fold(start, &step)).collect()
}

/// Merges the upper half of the lanes into the lower until one is left, as shuffles do.
pub fn tree<A: Copy>(mut lanes: Vec<A>, merge: impl Fn(A, A) -> A) -> A {
    while lanes.len() > 1 {
        let upper = lanes.split_off(lanes.len().div_ceil(2));
        lanes.iter_mut().zip(upper).for_each(|(lane, other)| *lane = merge(*lane, other));
    }
    lanes[0]
}

/// A tree reduction within each warp, and then another over the warps' results.
pub fn block_tree<A: Copy>(lanes: Vec<A>, merge: impl Fn(A, A) -> A) -> A {
    tree(lanes.chunks(WARP).map(|warp| tree(warp.to_vec(), &merge)).collect(), &merge)
}

pub fn lane_sum(lanes: usize, x: &[f32]) -> f32 {
    block_tree(strided(lanes, x.len(), 0.0, |sum, i| sum + x[i]), |a, b| a + b)
}

pub fn lane_dot(lanes: usize, a: &[f32], b: &[f32]) -> f32 {
    block_tree(strided(lanes, a.len(), 0.0, |sum, i| a[i].mul_add(b[i], sum)), |a, b| a + b)
}

/// A dot product as one chain of FMAs, starting from `start`.
pub fn fma_dot(start: f32, a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).fold(start, |sum, (a, b)| a.mul_add(*b, sum))
}

pub fn add_scaled(sums: &mut [f32], factor: f32, x: &[f32]) {
    sums.iter_mut().zip(x).for_each(|(sum, x)| *sum = factor.mul_add(*x, *sum));
}

/// A dot product as on a tensor core, which adds `depth` exact products to its accumulator at a
/// time and truncates the sum.
pub fn mma_dot(depth: usize, start: f32, a: &[f32], b: &[f32]) -> f32 {
    a.chunks(depth).zip(b.chunks(depth)).fold(start, |sum, (a, b)| {
        let products = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
        let exact = f64::from(sum) + products.sum::<f64>();
        let dropped_bits = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
        f64::from_bits(exact.to_bits() >> dropped_bits << dropped_bits) as f32
    })
}

/// The Kogge-Stone inclusive scan. `merge` takes the earlier element first.
pub fn warp_scan<A: Copy>(mut lanes: Vec<A>, merge: impl Fn(A, A) -> A) -> Vec<A> {
    for distance in (0..lanes.len().next_power_of_two().ilog2()).map(|level| 1 << level) {
        for lane in (distance..lanes.len()).rev() {
            lanes[lane] = merge(lanes[lane - distance], lanes[lane]);
        }
    }
    lanes
}

/// A fixed shuffle of `0..len`, which stands for the order in which atomic additions arrive.
pub fn arrival_order(len: usize) -> Vec<usize> {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    let mut order: Vec<usize> = (0..len).collect();
    order.sort_by_key(|&index| (index as u32 + 1).wrapping_mul(GOLDEN_RATIO));
    order
}

pub fn maximum(x: &[f32]) -> f32 {
    x.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

pub fn largest_magnitude(x: &[f32]) -> f32 {
    x.iter().fold(0.0, |largest, x| x.abs().max(largest))
}

pub fn scaled(x: &[f32], factor: f32) -> Vec<f32> {
    x.iter().map(|x| x * factor).collect()
}
