//! Enumerates and names the tests that each engine gets.

use crate::catalogue::{self, CatalogueEntry, CatalogueInputs, FLOATS, OPERATIONS};
use std::fmt;
use tensor_parity::__suite::{Family, Layout};
use tensor_parity::prelude::*;

/// Axis lengths around common vector and tile widths, and some that are long enough to expose a
/// 16-bit accumulator.
const SIZES: [usize; 21] =
    [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 1025, 4097];

/// The number of random graphs that run unless `PARITY_GRAPHS` selects others.
pub(crate) const USUAL_GRAPHS: u64 = 200;

/// The seed of the random graph that a test name such as `random::17` refers to.
pub(crate) fn seed_in(name: &str) -> Option<u64> {
    name.strip_prefix("random::")?.split("::").next()?.parse::<u32>().ok().map(u64::from)
}

/// One test of the suite: a single operation, or the random graph with this seed.
#[derive(Clone, Copy)]
pub(crate) enum SuiteItem {
    Single(SingleOperation),
    Random(u64),
}

/// A test of one operation from the catalogue.
#[derive(Clone, Copy)]
pub(crate) struct SingleOperation {
    operation: &'static CatalogueEntry,
    pub dtype: DType,
    pub kind: CaseKind,
}

/// The conditions under which an operation is tested.
#[derive(Clone, Copy)]
pub(crate) enum CaseKind {
    Plain,
    SpecialValues,
    Gradient,
    Size(usize),
    Layout(&'static Layout),
    Stress(Family),
}

/// A test for every combination of operation, dtype and [`CaseKind`]. That includes gradient tests
/// of operations without a gradient, which [`SingleOperation::exists`] rules out.
pub(crate) fn singles() -> impl Iterator<Item = SingleOperation> {
    let kinds = || {
        [CaseKind::Plain, CaseKind::SpecialValues, CaseKind::Gradient]
            .into_iter()
            .chain(SIZES.map(CaseKind::Size))
            .chain(Layout::ALL.iter().map(CaseKind::Layout))
            .chain(Family::ALL.iter().copied().map(CaseKind::Stress))
    };
    let pairs = OPERATIONS.iter().flat_map(|operation| FLOATS.map(|dtype| (operation, dtype)));
    pairs.flat_map(move |(operation, dtype)| {
        kinds().map(move |kind| SingleOperation { operation, dtype, kind })
    })
}

impl SingleOperation {
    /// False for the gradient test of an operation that has no gradient. This builds the graph, so
    /// call it only for tests that pass the name filter.
    pub fn exists(self) -> bool {
        !matches!(self.kind, CaseKind::Gradient) || catalogue::has_gradient(self.operation)
    }

    /// A test whose graph has the same operations and dtypes as this one's. Many tests share it, so
    /// it serves as a cache key.
    pub fn representative(self) -> Self {
        match self.kind {
            CaseKind::Gradient => self,
            _ => Self { kind: CaseKind::Plain, ..self },
        }
    }

    pub fn graph(self, g: &Graph) -> Vec<Expr> {
        let data = match self.kind {
            CaseKind::Gradient => return catalogue::backward(self.operation, g),
            CaseKind::SpecialValues => CatalogueInputs::new(g).with_special_values(true),
            CaseKind::Size(size) => CatalogueInputs::new(g).with_size(size),
            CaseKind::Plain | CaseKind::Layout(_) | CaseKind::Stress(_) => CatalogueInputs::new(g),
        };
        vec![(self.operation.1)(&data)]
    }
}

/// The name of the test, without the engine's name at the end.
impl fmt::Display for SuiteItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SingleOperation { operation: (name, _), dtype, kind } = match self {
            Self::Random(seed) => return write!(f, "random::{seed}"),
            Self::Single(single) => single,
        };
        write!(f, "{name}::{dtype}::")?;
        match kind {
            CaseKind::Plain => write!(f, "plain"),
            CaseKind::SpecialValues => write!(f, "special_values"),
            CaseKind::Gradient => write!(f, "gradient"),
            CaseKind::Size(size) => write!(f, "size_{size}"),
            CaseKind::Layout(layout) => write!(f, "layout_{layout}"),
            CaseKind::Stress(family) => write!(f, "stress_{family}"),
        }
    }
}
