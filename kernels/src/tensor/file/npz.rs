//! NumPy's `.npz` format: a zip archive of `.npy` files.

use super::archive::Archive;
use super::{choose, npy};
use crate::{HostTensor, Result};
use rawzip::ReaderAt;

pub(super) fn read(archive: &Archive<impl ReaderAt>, name: Option<&str>) -> Result<HostTensor> {
    let names = archive.paths().filter_map(|path| path.strip_suffix(".npy")).collect();
    npy::read(archive.member(&format!("{}.npy", choose(names, name)?))?)
}
