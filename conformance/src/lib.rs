//! A conformance suite that tests every operation of any [`Backend`](tensor_parity::Backend) of
//! tensor-parity. See [`suite!`].

#![allow(missing_docs, reason = "the macro is all that is public")]

mod catalogue;
mod engine;
mod item;
mod known;
mod random;
mod stale;
mod suite;

/// Items that the expansion of `suite!` refers to. Nothing here is public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::engine::SuiteEngine;
    pub use crate::suite::main;
    pub use tensor_parity::__private::cargo_arguments;
}

/// The suite's graphs, for this repository's own tests. Nothing here is public API.
#[doc(hidden)]
pub mod __graphs {
    pub use crate::random::{BEYOND_DENSE, RandomGraph, WITH_TIES, chain, seeds};

    pub mod catalogue {
        pub use crate::catalogue::*;
    }
}

/// Generates the `main` function of a test program that runs the suite on one or more backends.
///
/// The program has a named test for each operation in each dtype, at boundary sizes, in each memory
/// layout and with each family of stress values. It also has tests of random graphs. Its `[[test]]`
/// entry in `Cargo.toml` needs `harness = false`.
///
/// ```no_run
/// tensor_parity_conformance::suite!(mine = tensor_parity::Fused::cpu());
/// ```
///
/// Each backend is written as `name = expression`. It may have options, as in
/// `mine(known_failures = "tests/known.txt", isolate) = ..`:
///
/// - `known_failures` is the path of a file that lists the tests which are known to fail, relative
///   to the package.
/// - `isolate` runs the backend in a child process, so that a crash fails only one test and its
///   graph can be shrunk. The tests then run one at a time, unless cargo-nextest gives each its own
///   process.
/// - `nondeterministic` allows two runs to differ in their bits, as they do with atomic additions.
///
/// A [`tolerance!`](tensor_parity::tolerance) in the same module applies to all of the tests.
#[macro_export]
macro_rules! suite {
    (@option $engine:ident isolate) => {
        $crate::__private::SuiteEngine { is_isolated: true, ..$engine }
    };
    (@option $engine:ident nondeterministic) => {
        $crate::__private::SuiteEngine { is_nondeterministic: true, ..$engine }
    };
    (@option $engine:ident known_failures $path:literal) => {
        $crate::__private::SuiteEngine {
            known: ::core::option::Option::Some((
                $path,
                ::core::include_str!(::core::concat!(::core::env!("CARGO_MANIFEST_DIR"), "/", $path)),
            )),
            ..$engine
        }
    };
    (@option $($other:tt)*) => {
        ::core::compile_error!("a backend's options here are `known_failures = \"path\"`, `isolate` and `nondeterministic`; others go in `tolerance!`")
    };
    ($($name:ident $(($($option:ident $(= $value:literal)?),* $(,)?))? = $backend:expr),+ $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::__private::main(::std::vec![$({
                let engine = $crate::__private::SuiteEngine {
                    name: ::core::stringify!($name),
                    make: || ::std::boxed::Box::new($backend),
                    source: ::core::stringify!($backend),
                    known: ::core::option::Option::None,
                    is_isolated: false,
                    is_nondeterministic: false,
                    module: ::core::module_path!(),
                    package: ::core::option_env!("CARGO_PKG_NAME"),
                    cargo: $crate::__private::cargo_arguments!(),
                };
                $($(let engine = $crate::suite!(@option engine $option $($value)?);)*)?
                engine
            }),+])
        }

        // This test exists only if the target lacks `harness = false`. libtest would then ignore
        // `main`, find no other test, and report success.
        #[test]
        fn the_suite_has_its_own_harness() {
            ::core::panic!("none of the suite has run: give this target a `[[test]]` with `harness = false` in Cargo.toml");
        }
    };
}
