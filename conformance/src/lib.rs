//! A conformance suite for any [`Backend`](tensor_parity::Backend) of tensor-parity. See [`suite!`].

#![allow(missing_docs, reason = "the macro is all that is public")]

mod catalogue;
mod engine;
mod item;
mod known;
mod random;
mod suite;

/// What the macro's expansion and this project's own tests use. Nothing here is public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::engine::Engine;
    pub use crate::random::{BEYOND_DENSE, RandomGraph, chain, seeds};
    pub use crate::suite::main;
    pub use tensor_parity::__private::cargo_arguments;

    pub mod catalogue {
        pub use crate::catalogue::*;
    }
}

/// Makes a test program with a named test for each operation in each dtype, at boundary sizes, in each layout and
/// under each stress family, and for random graphs. Its `[[test]]` in `Cargo.toml` needs `harness = false`.
///
/// ```no_run
/// tensor_parity_conformance::suite!(mine = tensor_parity::Fused::cpu());
/// ```
///
/// It takes one or more backends with their names. `mine(known_failures = "tests/known.txt") = ..` gives one a list
/// of the tests that are known to fail, relative to the package. A [`tolerance!`](tensor_parity::tolerance) beside
/// it holds for all its tests.
#[macro_export]
macro_rules! suite {
    ($($name:ident $((known_failures = $path:literal))? = $backend:expr),+ $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::__private::main(::std::vec![$($crate::__private::Engine {
                name: ::core::stringify!($name),
                make: || ::std::boxed::Box::new($backend),
                source: ::core::stringify!($backend),
                known: ::core::option::Option::None $(.or(::core::option::Option::Some((
                    $path,
                    ::core::include_str!(::core::concat!(::core::env!("CARGO_MANIFEST_DIR"), "/", $path)),
                ))))?,
                module: ::core::module_path!(),
                package: ::core::option_env!("CARGO_PKG_NAME"),
                cargo: $crate::__private::cargo_arguments!(),
            }),+])
        }

        // Only libtest builds this, which would otherwise find no test and pass.
        #[test]
        fn the_suite_has_its_own_harness() {
            ::core::panic!("none of the suite has run: give this target a `[[test]]` with `harness = false` in Cargo.toml");
        }
    };
}
