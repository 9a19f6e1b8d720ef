//! NumPy's `.npz` format: a zip archive of `.npy` files.

use super::archive::Archive;
use super::{FileVersion, choose, npy};
use crate::{HostTensor, Result};
use rawzip::ReaderAt;
use std::collections::BTreeMap;

pub(super) fn read(
    archive: &Archive<impl ReaderAt>,
    version: &FileVersion,
    name: Option<&str>,
) -> Result<HostTensor> {
    let array = |path: &str| Some((path.strip_suffix(".npy")?.to_owned(), path.to_owned()));
    let paths = version.parsed(|| Ok(BTreeMap::from_iter(archive.paths().filter_map(array))))?;
    npy::read(archive.member(choose(&paths, name)?.1)?)
}
