//! Lets code that runs a WGSL shader report that it did, so that WGSL's error bounds apply. That
//! code is called from a user's kernel, which has no [`Request`], so the fact is passed through a
//! thread-local variable.

use super::{Backend, Request};
use std::cell::RefCell;
use tensor_parity_kernels::{HostTensor, Result};

thread_local! {
    static ADAPTER: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Declares that the kernel or backend running on this thread computed its outputs with a WGSL
/// shader, on the wgpu adapter of this name. The outputs are then judged by WGSL's error bounds.
pub fn ran_wgsl(adapter: &str) {
    ADAPTER.set(Some(adapter.to_owned()));
}

impl Request<'_> {
    /// Runs a backend on this request, and records whether it called [`ran_wgsl`].
    pub(crate) fn run_on(&mut self, backend: &dyn Backend) -> Result<Vec<HostTensor>> {
        ADAPTER.take();
        let outputs = backend.run(self);
        if let Some(adapter) = ADAPTER.take() {
            self.notes.ran_wgsl = true;
            self.remark(adapter);
        }
        outputs
    }
}
