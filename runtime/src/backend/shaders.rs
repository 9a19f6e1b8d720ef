//! What an adapter tells of a shader that it has run. It is called from a user's kernel, which has no [`Request`].

use super::{Backend, Request};
use std::cell::RefCell;
use tensor_parity_kernels::{HostTensor, Result};

thread_local! {
    static ADAPTER: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Declares that the kernel or backend which this thread is running got its outputs from WGSL, on
/// the wgpu adapter of this name. They are then judged by the error bounds of WGSL.
pub fn ran_wgsl(adapter: &str) {
    ADAPTER.set(Some(adapter.to_owned()));
}

impl Request<'_> {
    /// Runs a backend, and notes whether that ran a shader.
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
