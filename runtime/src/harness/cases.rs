//! The cases that this process has traced. Variants of one test share them, and so share the work of
//! their references.

use crate::Case;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::tensor::shape;

/// The most that is kept for later tests, in bytes and in cases.
const MAX_BYTES: usize = 1 << 30;
const MAX_CASES: usize = 2048;

struct Entry {
    key: String,
    case: Arc<OnceLock<Result<Arc<Case>>>>,
    bytes: usize,
}

/// The newest first.
static CASES: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());

/// The case for `key`. One thread makes it, and any others wait for that.
pub(super) fn shared(key: String, make: impl FnOnce() -> Result<Case>) -> Result<Arc<Case>> {
    let lock = || CASES.lock().unwrap_or_else(PoisonError::into_inner);
    let slot = {
        let mut cases = lock();
        if let Some(entry) = cases.iter().find(|entry| entry.key == key) {
            entry.case.clone()
        } else {
            cases.push_front(Entry { key, case: Arc::default(), bytes: 0 });
            cases[0].case.clone()
        }
    };
    let case = slot.get_or_init(|| make().map(Arc::new)).clone()?;
    let limit = MAX_BYTES.min(crate::host::memory::limit().map_or(MAX_BYTES, |memory| memory / 16));
    let (mut total, mut cases) = (0, lock());
    cases.truncate(MAX_CASES);
    cases.retain_mut(|entry| {
        if Arc::ptr_eq(&entry.case, &slot) {
            entry.bytes = bytes(&case);
        }
        let fits = total + entry.bytes <= limit;
        total += if fits { entry.bytes } else { 0 };
        fits
    });
    Ok(case)
}

/// The inputs, and for each output eager's value, the exact one and its deviation.
fn bytes(case: &Case) -> usize {
    let inputs = case.inputs().tensors().iter().map(|input| input.len() * input.dtype().size());
    inputs
        .chain(
            case.inputs()
                .outputs()
                .iter()
                .map(|(shape, dtype)| shape::count(shape) * (dtype.size() + 16)),
        )
        .sum()
}
