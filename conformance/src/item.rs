//! The tests that each engine gets.

use crate::catalogue::{self, CatalogueEntry, CatalogueInputs, FLOATS, OPERATIONS};
use std::fmt;
use tensor_parity::__suite::{Family, Layout};
use tensor_parity::prelude::*;

/// Around the widths of vectors and tiles, and long enough to show a narrow sum.
const SIZES: [usize; 21] =
    [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 1025, 4097];

/// The random graphs that run unless `PARITY_GRAPHS` names others.
pub(crate) const USUAL_GRAPHS: u64 = 200;

/// The seed in a name such as `random::17`.
pub(crate) fn seed_in(name: &str) -> Option<u64> {
    name.strip_prefix("random::")?.split("::").next()?.parse::<u32>().ok().map(u64::from)
}

#[derive(Clone, Copy)]
pub(crate) enum SuiteItem {
    Single(SingleOperation),
    Random(u64),
}

/// One operation.
#[derive(Clone, Copy)]
pub(crate) struct SingleOperation {
    operation: &'static CatalogueEntry,
    pub dtype: DType,
    pub kind: CaseKind,
}

#[derive(Clone, Copy)]
pub(crate) enum CaseKind {
    Plain,
    SpecialValues,
    Gradient,
    Size(usize),
    Layout(&'static Layout),
    Stress(Family),
}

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
    /// Whether there is such a test. It takes a trace, so ask only of those that are wanted.
    pub fn exists(self) -> bool {
        !matches!(self.kind, CaseKind::Gradient) || catalogue::has_gradient(self.operation)
    }

    /// A test with the same operations and dtypes, which many share.
    pub fn representative(self) -> Self {
        if matches!(self.kind, CaseKind::Gradient) {
            self
        } else {
            Self { kind: CaseKind::Plain, ..self }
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

/// Its name, without the engine's.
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
