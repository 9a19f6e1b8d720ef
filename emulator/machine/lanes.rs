//! Sets of lanes, and values that differ from lane to lane.

/// The number of threads in a warp.
pub const WARP: usize = 32;

/// A set of a warp's lanes, with one bit for each.
pub type Mask = u32;

/// Every lane.
pub const ALL: Mask = !0;

/// One value for each lane.
pub type Row<T> = [T; WARP];

/// The lanes of `mask`, from the lowest.
#[inline]
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest lane of `mask`, which must not be empty.
#[inline]
pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % WARP
}

#[inline]
pub fn has(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

/// The lanes for which `test` is true.
#[inline(always)]
pub fn select(test: impl Fn(usize) -> bool) -> Mask {
    (0..WARP).fold(0, |mask, lane| mask | Mask::from(test(lane)) << lane)
}

/// Computes a value for each lane, in a loop that the compiler vectorises.
#[inline(always)]
pub fn row<T: Copy + Default>(value: impl Fn(usize) -> T) -> Row<T> {
    let mut row = [T::default(); WARP];
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = value(lane);
    }
    row
}

/// Splits `mask` into groups of lanes that have equal keys.
pub fn groups<T: PartialEq + Copy>(
    keys: &Row<T>,
    mut mask: Mask,
) -> impl Iterator<Item = (T, Mask)> {
    std::iter::from_fn(move || {
        let key = (mask != 0).then(|| keys[first(mask)])?;
        let group = mask & select(|lane| keys[lane] == key);
        mask &= !group;
        Some((key, group))
    })
}
