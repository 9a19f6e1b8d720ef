//! Compiles the machine, as a shared library, and the program that starts it.
//!
//! `cargo test` does not optimise dependencies, and a dependency cannot ask it to. An unoptimised
//! machine would be too slow to use, so this script calls rustc itself. That is why the machine
//! depends on nothing but the standard library.

use std::env::var;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for source in ["machine", "src"] {
        println!("cargo::rerun-if-changed={source}");
    }
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Err("the CUDA emulator needs Linux; on Windows, use WSL".into());
    }
    let folder = var("OUT_DIR")?;
    compile(&["machine/lib.rs", "--crate-type=cdylib", "--crate-name=parity_machine"])?;
    compile(&["machine/start.rs", "-L", &folder, "-Clink-arg=-Wl,-rpath,$ORIGIN"])?;

    let mut digest = DefaultHasher::new();
    std::fs::read(Path::new(&folder).join("libparity_machine.so"))?.hash(&mut digest);
    println!("cargo::rustc-env=MACHINE_DIGEST={:016x}", digest.finish());
    Ok(())
}

fn compile(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["--edition=2024", "--cap-lints=allow", "-O", "-Cpanic=abort", "-Cstrip=debuginfo"]);
    rustc.args(["--target", &var("TARGET")?, "--out-dir", &var("OUT_DIR")?]).args(arguments);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if var("HOST")? == var("TARGET")? && has_avx2() {
        rustc.arg("-Ctarget-feature=+avx2,+fma,+bmi1,+lzcnt,+popcnt");
    }
    if rustc.status()?.success() { Ok(()) } else { Err(format!("{rustc:?} failed").into()) }
}

/// True if this processor has AVX2 and FMA. Every such processor has the bit instructions too.
fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
