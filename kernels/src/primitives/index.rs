//! Integer index expressions over loop variables. Every view of a tensor becomes such an
//! expression. Simplifying them lets the code generator see that a load is contiguous.

use crate::tensor::shape;
use std::ops::{Add, Mul};
use std::rc::Rc;

/// A variable in an index expression. Before fusion, indices use only `Axis`. The compiler replaces
/// that with the other variables as it lays out a kernel's loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LoopVar {
    /// The coordinate along this axis of a primitive or of a loop kernel.
    Axis(usize),
    Batch,
    Row,
    Column,
    /// The summed dimension of a matmul, the head dimension of attention, or a reduced axis over
    /// which each SIMD lane loops by itself.
    Depth,
    /// The index of a work item: a part of a kernel's work that can run on any thread.
    Item,
    /// The index of a GPU thread among those that compute one part of a kernel's work (a work item)
    /// together.
    Worker,
    /// The index of a whole SIMD vector along the vectorised dimension.
    Step,
    /// The position within a SIMD vector.
    Lane,
}

/// An atom: the non-constant factor of one term of an [`IndexExpr`]. Atoms are never negative, so
/// C's truncating division agrees with floor division.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IndexFactor {
    /// A loop variable and its size. It ranges over `0..size`.
    Var(LoopVar, i64),
    Div(Rc<IndexExpr>, i64),
    Mod(Rc<IndexExpr>, i64),
    /// An index loaded from memory: element `at` of the stored primitive `source`, which has `len`
    /// integers. Generated code keeps the loaded value within `0..bound`.
    Lookup {
        source: usize,
        at: Rc<IndexExpr>,
        len: i64,
        bound: i64,
    },
}

/// An integer index into a tensor: a constant plus a sum of terms. Each term is a loop variable,
/// quotient, remainder or loaded index, times a positive coefficient. The terms are sorted, so
/// equal sums compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IndexExpr {
    pub constant: i64,
    pub terms: Vec<(IndexFactor, i64)>,
}

/// The condition `0 <= index < size`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BoundsGuard {
    pub index: IndexExpr,
    pub size: i64,
}

/// Maps a loop variable to the expression that replaces it, or to `None` to keep it.
pub(crate) type Substitution<'a> = &'a dyn Fn(LoopVar) -> Option<IndexExpr>;

impl IndexFactor {
    fn max_value(&self) -> i64 {
        match self {
            Self::Var(_, size) | Self::Mod(_, size) | Self::Lookup { bound: size, .. } => size - 1,
            Self::Div(inner, by) => inner.max_value() / by,
        }
    }

    fn inner(&self) -> Option<&IndexExpr> {
        match self {
            Self::Var(..) => None,
            Self::Div(inner, _) | Self::Mod(inner, _) | Self::Lookup { at: inner, .. } => {
                Some(inner)
            }
        }
    }
}

impl From<i64> for IndexExpr {
    fn from(constant: i64) -> Self {
        Self { constant, terms: vec![] }
    }
}

impl From<IndexFactor> for IndexExpr {
    fn from(atom: IndexFactor) -> Self {
        Self { constant: 0, terms: if atom.max_value() > 0 { vec![(atom, 1)] } else { vec![] } }
    }
}

impl IndexExpr {
    pub fn var(var: LoopVar, size: usize) -> Self {
        IndexFactor::Var(var, size as i64).into()
    }

    /// One `LoopVar::Axis` variable for each axis of `shape`.
    pub fn axes(shape: &[usize]) -> Vec<Self> {
        shape.iter().enumerate().map(|(axis, &size)| Self::var(LoopVar::Axis(axis), size)).collect()
    }

    /// Splits the flat batch index `LoopVar::Batch` into one coordinate for each batch axis.
    /// `shape` has the sizes of those axes.
    pub fn batch(shape: &[usize]) -> Vec<Self> {
        Self::var(LoopVar::Batch, shape::count(shape)).unravel(shape)
    }

    /// The row-major position of `index` in `shape`.
    pub fn ravel(index: &[Self], shape: &[usize]) -> Self {
        let terms = index.iter().zip(shape::strides(shape)).map(|(i, by)| i.clone() * by as i64);
        terms.fold(Self::default(), Add::add)
    }

    /// Treats `self` as a row-major position in `shape`, and returns its coordinates.
    pub fn unravel(&self, shape: &[usize]) -> Vec<Self> {
        let coordinate = |(&size, stride): (&usize, usize)| {
            let quotient = self.div(stride as i64);
            let is_outermost = size > 1 && size * stride == shape::count(shape);
            if is_outermost { quotient } else { quotient.rem(size as i64) }
        };
        shape.iter().zip(shape::strides(shape)).map(coordinate).collect()
    }

    /// An upper bound on the expression's value. `constant` is a lower bound.
    pub fn max_value(&self) -> i64 {
        self.terms.iter().fold(self.constant, |max, (atom, by)| {
            max.saturating_add(atom.max_value().saturating_mul(*by))
        })
    }

    /// Calls `visit` on every variable, quotient, remainder and lookup in the expression, including
    /// nested ones.
    pub fn visit(&self, visit: &mut dyn FnMut(&IndexFactor)) {
        for (atom, _) in &self.terms {
            visit(atom);
            atom.inner().inspect(|inner| inner.visit(visit));
        }
    }

    /// The size of the expression: its number of variables, quotients, remainders and lookups,
    /// including nested ones.
    pub fn complexity(&self) -> usize {
        let mut atoms = 0;
        self.visit(&mut |_| atoms += 1);
        atoms
    }

    pub fn uses(&self, var: LoopVar) -> bool {
        let mut is_used = false;
        self.visit(&mut |atom| {
            is_used |= matches!(atom, IndexFactor::Var(other, _) if *other == var)
        });
        is_used
    }

    /// How much the expression grows when `var` grows by 1, or `None` if `var` occurs inside a
    /// division, remainder or lookup.
    pub fn stride(&self, var: LoopVar) -> Option<i64> {
        self.terms.iter().try_fold(0, |stride, (atom, by)| match atom {
            IndexFactor::Var(other, _) if *other == var => Some(*by),
            _ if atom.inner().is_some_and(|inner| inner.uses(var)) => None,
            _ => Some(stride),
        })
    }

    /// The expression with `var` set to zero.
    pub fn without(&self, var: LoopVar) -> Self {
        self.substitute(&|other| (other == var).then(Self::default))
    }

    pub fn is_multiple_of(&self, factor: i64) -> bool {
        self.constant % factor == 0 && self.terms.iter().all(|(_, by)| by % factor == 0)
    }

    pub fn substitute(&self, replace: Substitution<'_>) -> Self {
        self.terms.iter().fold(self.constant.into(), |sum: Self, (atom, by)| {
            let replaced = match *atom {
                IndexFactor::Var(var, _) => replace(var).unwrap_or_else(|| atom.clone().into()),
                IndexFactor::Div(ref inner, by) => inner.substitute(replace).div(by),
                IndexFactor::Mod(ref inner, by) => inner.substitute(replace).rem(by),
                IndexFactor::Lookup { source, ref at, len, bound } => {
                    IndexFactor::Lookup { source, at: Rc::new(at.substitute(replace)), len, bound }
                        .into()
                }
            };
            sum + replaced * *by
        })
    }

    /// Returns `(quotient, rest)` such that `self = by * quotient + rest`. `rest` is never
    /// negative, but may exceed `by`.
    fn split(&self, by: i64) -> (Self, Self) {
        let (whole, rest): (Vec<_>, _) = self.terms.iter().cloned().partition(|(_, k)| k % by == 0);
        let terms = whole.into_iter().map(|(atom, k)| (atom, k / by)).collect();
        let quotient = Self { constant: self.constant.div_euclid(by), terms };
        (quotient, Self { constant: self.constant.rem_euclid(by), terms: rest })
    }

    /// Helps to simplify a division by `by`. Returns `(factor, quotient, rest)` such that
    /// `self = factor * quotient + rest`, with `rest` always below `factor`. `factor` is the
    /// largest greatest common divisor of `by` and a coefficient for which that holds. `None` if
    /// there is none above 1.
    fn common_factor(&self, by: i64) -> Option<(i64, Self, Self)> {
        let factors = self.terms.iter().map(|&(_, k)| gcd(k, by)).filter(|&factor| factor > 1);
        let splits = factors.map(|factor| (factor, self.split(factor)));
        let (factor, (quotient, rest)) =
            splits.filter(|(factor, (_, rest))| rest.max_value() < *factor).max_by_key(|x| x.0)?;
        Some((factor, quotient, rest))
    }

    fn as_atom(&self) -> Option<&IndexFactor> {
        match &self.terms[..] {
            [(atom, 1)] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    /// Floor division by a positive constant.
    pub fn div(&self, by: i64) -> Self {
        let (quotient, rest) = self.split(by);
        if rest.max_value() < by {
            return quotient;
        }
        quotient
            + match (rest.common_factor(by), rest.as_atom()) {
                (Some((factor, reduced, _)), _) => reduced.div(by / factor),
                (_, Some(IndexFactor::Div(inner, first))) => inner.div(first * by),
                (_, Some(IndexFactor::Mod(inner, size))) if size % by == 0 => {
                    inner.div(by).rem(size / by)
                }
                _ => IndexFactor::Div(Rc::new(rest), by).into(),
            }
    }

    /// The remainder of [`div`](Self::div).
    pub fn rem(&self, by: i64) -> Self {
        let (_, rest) = self.split(by);
        if rest.max_value() < by {
            return rest;
        }
        match (rest.common_factor(by), rest.as_atom()) {
            (Some((factor, reduced, small)), _) => reduced.rem(by / factor) * factor + small,
            (_, Some(IndexFactor::Mod(inner, size))) if size % by == 0 => inner.rem(by),
            _ => IndexFactor::Mod(Rc::new(rest), by).into(),
        }
    }

    /// Simplifies `(x / n) * n + x % n` to `x`, a pattern that a reshape and its inverse leave
    /// behind. Returns `None` if no two terms combine.
    fn rejoined(&self) -> Option<Self> {
        self.terms.iter().enumerate().find_map(|(low, (atom, by))| {
            let IndexFactor::Mod(whole, size) = atom else { return None };
            self.terms.iter().enumerate().filter(|(_, term)| term.1 == by * size).find_map(
                |(high, (other, _))| {
                    let quotient = whole.div(*size);
                    let joined = match other {
                        _ if quotient.as_atom() == Some(other) => (**whole).clone(),
                        IndexFactor::Mod(inner, above) if **inner == quotient => {
                            IndexFactor::Mod(whole.clone(), size * above).into()
                        }
                        _ => return None,
                    };
                    let others =
                        self.terms.iter().enumerate().filter(|&(i, _)| i != low && i != high);
                    let terms = others.map(|(_, term)| term.clone()).collect();
                    Some(Self { constant: self.constant, terms } + joined * *by)
                },
            )
        })
    }
}

impl Add for IndexExpr {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.constant += other.constant;
        for (atom, by) in other.terms {
            match self.terms.binary_search_by(|term| term.0.cmp(&atom)) {
                Ok(at) => self.terms[at].1 += by,
                Err(at) => self.terms.insert(at, (atom, by)),
            }
        }
        self.rejoined().unwrap_or(self)
    }
}

impl Add<i64> for IndexExpr {
    type Output = Self;

    fn add(self, constant: i64) -> Self {
        Self { constant: self.constant + constant, ..self }
    }
}

impl Mul<i64> for IndexExpr {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        assert!(factor > 0, "coefficients stay positive");
        self.constant *= factor;
        self.terms.iter_mut().for_each(|term| term.1 *= factor);
        self
    }
}

impl BoundsGuard {
    pub fn new(index: IndexExpr, size: usize) -> Self {
        Self { index, size: size as i64 }
    }

    /// Replaces loop variables in the bounds checks `guards`, and drops the checks that can then no
    /// longer fail.
    pub fn substitute(guards: &[Self], replace: Substitution<'_>) -> Vec<Self> {
        let replaced = |guard: &Self| Self { index: guard.index.substitute(replace), ..*guard };
        Self::needed(guards.iter().map(replaced))
    }

    /// Keeps only the guards that can fail, simplified and without duplicates.
    pub fn needed(guards: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let can_fail =
            |guard: &Self| guard.index.constant < 0 || guard.index.max_value() >= guard.size;
        let reduced = |guard: Self| match guard.index.common_factor(guard.size) {
            Some((factor, index, _)) => Self { index, size: guard.size / factor },
            None => guard,
        };
        let mut needed: Vec<Self> = guards.into_iter().filter(can_fail).map(reduced).collect();
        needed.sort();
        needed.dedup();
        needed
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::random::RandomStream;

    fn at(index: &IndexExpr, point: &[usize]) -> i64 {
        let replace = |var| match var {
            LoopVar::Axis(axis) => Some((point[axis] as i64).into()),
            _ => None,
        };
        index.substitute(&replace).constant
    }

    #[test]
    fn a_reshape_and_its_inverse_cancel() {
        let flat = IndexExpr::ravel(&IndexExpr::axes(&[6, 35]), &[6, 35]);
        for shape in [&[5, 7, 2, 3][..], &[210], &[1, 14, 1, 15], &[2, 3, 35]] {
            assert_eq!(IndexExpr::ravel(&flat.unravel(shape), shape), flat, "{shape:?}");
        }
    }

    #[test]
    fn a_vector_within_a_row_is_contiguous() {
        let position = IndexExpr::var(LoopVar::Step, 64) * 16 + IndexExpr::var(LoopVar::Lane, 16);
        let [row, column] = [position.div(32), position.rem(32)];
        assert_eq!((row.stride(LoopVar::Lane), column.stride(LoopVar::Lane)), (Some(0), Some(1)));
        assert_eq!(position.rem(24).stride(LoopVar::Lane), None);
    }

    #[test]
    fn simplifying_never_changes_a_value() {
        const SHAPE: [usize; 3] = [4, 6, 5];
        let points: Vec<_> = (0..120).map(|flat| shape::unravel(flat, &SHAPE)).collect();
        let mut random = RandomStream::new(0, "indices");
        for _ in 0..200 {
            let values = |index: &IndexExpr| points.iter().map(|point| at(index, point)).collect();
            let mut pool: Vec<(IndexExpr, Vec<i64>)> = IndexExpr::axes(&SHAPE)
                .into_iter()
                .map(|index| (index.clone(), values(&index)))
                .collect();
            for _ in 0..14 {
                let [(a, x), (b, y)] = [0, 0].map(|_| pool[random.below(pool.len())].clone());
                let k = [2, 3, 4, 5, 6, 12, 30][random.below(7)];
                let each = |f: &dyn Fn(i64, i64) -> i64| {
                    x.iter().zip(&y).map(|(&x, &y)| f(x, y)).collect()
                };
                let (index, expected): (IndexExpr, Vec<i64>) = match random.below(5) {
                    0 => (a * k + b, each(&|x, y| x * k + y)),
                    1 => (a.div(k), each(&|x, _| x.div_euclid(k))),
                    2 => (a.rem(k), each(&|x, _| x.rem_euclid(k))),
                    3 => (
                        a.div(k) * k + b.rem(k),
                        each(&|x, y| x.div_euclid(k) * k + y.rem_euclid(k)),
                    ),
                    _ => (a + -k, each(&|x, _| x - k)),
                };
                assert_eq!(values(&index), expected, "{index:?}");
                assert!(expected.iter().all(|x| (index.constant..=index.max_value()).contains(x)));
                pool.push((index, expected));
            }
        }
    }
}
