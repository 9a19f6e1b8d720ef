//! Tells the crate three things: whether it is optimised, so that a slow test can say why it is slow;
//! whether any feature builds CUDA; and a digest of the code that prepares CUDA source, which is a
//! part of the keys of the kernel cache.

use std::env::var;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

const CUDA: &str = "src/run/cuda";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={CUDA}");
    println!("cargo::rustc-check-cfg=cfg(unoptimised)");
    if var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimised");
    }
    println!("cargo::rustc-check-cfg=cfg(builds_cuda)");
    if ["CUDA", "CUDA_EMULATOR"].iter().any(|name| var(format!("CARGO_FEATURE_{name}")).is_ok()) {
        println!("cargo::rustc-cfg=builds_cuda");
    }
    let mut digest = DefaultHasher::new();
    add(CUDA.as_ref(), &mut digest)?;
    println!("cargo::rustc-env=CUDA_SOURCES_DIGEST={:016x}", digest.finish());
    Ok(())
}

fn add(path: &Path, digest: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|contents| (path, contents).hash(digest));
    }
    let mut paths =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(path, digest))
}
