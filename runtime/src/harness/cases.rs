//! A process-wide cache of traced graphs with their inputs. The tests that one graph function
//! generates for a dtype differ only in their backend, so the cache lets them compute the eager and
//! f64 references only once.

use crate::Case;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use tensor_parity_kernels::tensor::shape;

/// The capacity of the cache of reference results, in bytes and in entries.
const MAX_BYTES: usize = 1 << 30;
const MAX_CASES: usize = 2048;

/// The graphs and inputs whose reference results other tests can reuse, newest first, each with its
/// size in bytes.
static CASES: Mutex<VecDeque<(Arc<Case>, usize)>> = Mutex::new(VecDeque::new());

/// Returns `case`, sharing the references of a cached case with the same graph and inputs if there
/// is one, and adding it to the cache otherwise.
///
/// A test's name would not work as the key. A graph function may read a file or a variable, and two
/// functions in different blocks may have the same name.
pub(super) fn shared(case: Case) -> Arc<Case> {
    let mut cases = CASES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((earlier, _)) = cases.iter().find(|(earlier, _)| case.can_share_with(earlier)) {
        return Arc::new(case.share_references(earlier));
    }
    let (size, case) = (bytes(&case), Arc::new(case));
    cases.push_front((Arc::clone(&case), size));
    cases.truncate(MAX_CASES);
    let mut room =
        crate::host::memory::limit().map_or(MAX_BYTES, |memory| MAX_BYTES.min(memory / 16));
    cases.retain(|&(_, size)| room.checked_sub(size).map(|rest| room = rest).is_some());
    case
}

/// Estimates the memory of a case: its inputs, and for each output element the eager result plus
/// two f64 values, the exact result and its standard deviation.
fn bytes(case: &Case) -> usize {
    let inputs = case.inputs().tensors().iter().map(|input| input.len() * input.dtype().size());
    let outputs = case.inputs().outputs().iter();
    inputs.chain(outputs.map(|(shape, dtype)| shape::count(shape) * (dtype.size() + 16))).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Expr, Fill, Graph};

    #[test]
    fn only_cases_with_the_same_graph_and_inputs_share_references() {
        let case = |value: f64, function: fn(Expr) -> Expr| {
            let graph = |g: &Graph| function(g.sample("x", [3], Fill::constant(value)));
            shared(Case::with_seed(DType::F32, 0, graph))
        };
        let (sine, cosine): (fn(_) -> _, fn(_) -> _) = (|x: Expr| x.sin(), |x: Expr| x.cos());
        let first = case(0.0, sine);
        let shares = |other: Arc<Case>| Arc::ptr_eq(&first.eager, &other.eager);
        assert!(shares(case(0.0, sine)));
        assert!(!shares(case(0.0, cosine)));
        assert!(!shares(case(-0.0, sine)));
    }
}
