//! Writes the kernel IR as source text, in two dialects: C with vector extensions, and CUDA.
//!
//! Both compute on vectors of `LANES` elements: a SIMD register, or what one GPU thread loads at
//! once. Each dialect has a prelude of headers that defines the same types and functions, so a
//! kernel's body is the same in both, and only the loops around it differ.
//!
//! Matmul and attention kernels also have a driver: a fixed header with the tiled loops, which
//! calls generated functions to load operands and to run the epilogue. Sorts and scatters work on
//! single elements, so both dialects share their drivers.

mod access;
mod attention;
mod bundle;
pub(crate) mod c;
pub(crate) mod cuda;
mod frame;
mod loops;
mod matmul;
mod renderer;
mod scatter;
mod sort;
mod stages;

use std::collections::HashMap;

/// A source file under construction. Kernels with identical text are emitted only once.
struct GeneratedSource {
    source: String,
    names: HashMap<String, String>,
}

impl GeneratedSource {
    fn new(prelude: String) -> Self {
        Self { source: prelude, names: HashMap::new() }
    }

    /// Adds a kernel, and returns its unique prefix. In `text`, the macro `KERNEL(name)` expands to
    /// `<prefix>_name`.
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
