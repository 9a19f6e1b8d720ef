//! Tells the crate whether it is optimised, so that a slow test can say why it is slow, and whether
//! any feature builds CUDA.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unoptimised)");
    if var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimised");
    }
    println!("cargo::rustc-check-cfg=cfg(builds_cuda)");
    if ["CUDA", "CUDA_EMULATOR"].iter().any(|name| var(format!("CARGO_FEATURE_{name}")).is_ok()) {
        println!("cargo::rustc-cfg=builds_cuda");
    }
}
