//! Tells the crate whether it is optimised, so that a slow test can say why it is slow, and gives it a digest of the
//! code that prepares CUDA source, for the keys of its cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

const CUDA: &str = "src/run/cuda";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={CUDA}");
    println!("cargo::rustc-check-cfg=cfg(unoptimised)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimised");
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
