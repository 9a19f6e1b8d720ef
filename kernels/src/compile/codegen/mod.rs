//! Writes the kernel IR as source text, in two dialects: C with vector extensions, and CUDA.
//!
//! Both compute on vectors of `LANES` elements: a SIMD register, or what one GPU thread loads at
//! once. Their preludes define the same types and functions, so a kernel's body reads the same in
//! both, and only the loops around it differ.

mod access;
mod attention;
pub(crate) mod c;
pub(crate) mod cuda;
mod frame;
mod loops;
mod matmul;
mod renderer;
mod stages;

use std::collections::HashMap;

/// A source file under construction. Kernels with the same text are written once.
struct GeneratedSource {
    source: String,
    names: HashMap<String, String>,
}

impl GeneratedSource {
    fn new(prelude: String) -> Self {
        Self { source: prelude, names: HashMap::new() }
    }

    /// Adds a kernel whose text names its functions with `KERNEL(..)`, and returns the prefix that
    /// this puts before each name.
    fn add(&mut self, text: String) -> String {
        let number = self.names.len();
        let name = self.names.entry(text).or_insert_with_key(|text| {
            self.source +=
                &format!("\n#define KERNEL(name) k{number}_##name\n{text}#undef KERNEL\n");
            format!("k{number}")
        });
        name.clone()
    }
}
