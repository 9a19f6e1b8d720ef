//! Inductor's optimisations that are switched off in turn to find the cause of a failure.

use tensor_parity::{Request, Switch};

/// Each name that `inductor.py` knows, with its [`Switch::rank`]. Those that change all generated
/// code are tried last.
const RANKS: [(&str, usize); 7] = [
    ("pattern_matcher", 0),
    ("constant_folding", 0),
    ("layout_optimization", 0),
    ("split_reductions", 0),
    ("fused_casts", 1),
    ("vectorization", 2),
    ("fusion", 2),
];

pub(crate) fn all() -> Vec<Switch> {
    RANKS.map(|(name, rank)| Switch::new(name).rank(rank)).into()
}

/// The names of those that a request switches off.
pub(crate) fn off(request: &Request<'_>) -> Vec<&'static str> {
    RANKS.into_iter().map(|(name, _)| name).filter(|name| request.is_off(name)).collect()
}
