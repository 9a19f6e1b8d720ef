//! Files from `torch.save`. Each has a pickle that describes the tensors and, outside the pickle,
//! the data of their storages.

mod names;
mod pickle;
mod view;

use super::FileVersion;
use super::archive::Archive;
use super::stored::read_array;
use crate::{Error, HostTensor, Result, bail, ensure};
use names::Checkpoint;
use pickle::{ObjectId, Pickle, PickleObject};
use rawzip::ReaderAt;
use std::collections::HashMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use view::{TorchStorage, TorchView};

/// The magic number in the first pickle of a legacy-format file.
pub(super) const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// The top-level folder that contains `data.pkl`, with its trailing slash, or `None` if the archive
/// is not from PyTorch.
pub(super) fn folder(archive: &Archive<impl ReaderAt>) -> Option<String> {
    let is_outermost = |folder: &&str| folder.ends_with('/') && folder.matches('/').count() == 1;
    archive
        .paths()
        .filter_map(|path| path.strip_suffix("data.pkl"))
        .find(is_outermost)
        .map(str::to_owned)
}

/// Reads the zip format, which PyTorch has written since version 1.6. Each storage is a member of
/// the archive.
pub(super) fn read(
    archive: &Archive<impl ReaderAt>,
    version: &FileVersion,
    folder: &str,
    name: Option<&str>,
) -> Result<HostTensor> {
    let has = |file: &str| archive.has(&format!("{folder}{file}"));
    let member = |file: &str| archive.member(&format!("{folder}{file}"));
    ensure!(
        !has("constants.pkl"),
        "it is a TorchScript program; save its `state_dict()` with `torch.save`"
    );
    let is_big_endian =
        has("byteorder") && &read_array(&mut member("byteorder")?, "its byte order")? == b"big";

    let checkpoint = version.parsed(|| {
        let mut description = BufReader::new(member("data.pkl")?);
        let pickle = Pickle::read(&mut description)?;
        verify(description)?;
        Checkpoint::new(pickle)
    })?;
    let view = TorchView::parse(&checkpoint.pickle, checkpoint.find(name)?)?;
    let mut data = member(&format!("data/{}", view.storage.key))?;
    let tensor = view.read(&mut data, is_big_endian)?;
    verify(data)?;
    Ok(tensor)
}

/// Reads the rest of an archive member, which triggers the check of its checksum.
fn verify(mut member: impl Read) -> Result<u64> {
    io::copy(&mut member, &mut io::sink())
        .map_err(|error| Error::new(format_args!("it is damaged: {error}")))
}

/// Reads the legacy format, which many published models still use. It has five pickles: a magic
/// number, a version, system information, the saved object, and the keys of the storages. Each
/// storage follows, as an 8-byte length and its little-endian elements.
pub(super) fn read_legacy(
    mut file: impl Read + Seek,
    version: &FileVersion,
    name: Option<&str>,
) -> Result<HostTensor> {
    let (checkpoint, starts) = &*version.parsed(|| {
        for _ in 0..3 {
            Pickle::read(&mut file)?;
        }
        let checkpoint = Checkpoint::new(Pickle::read(&mut file)?)?;
        let starts = storage_starts(&mut file, &checkpoint.pickle);
        Ok((checkpoint, starts))
    })?;
    let view = TorchView::parse(&checkpoint.pickle, checkpoint.find(name)?)?;
    let Some(&start) = starts.as_ref().map_err(Clone::clone)?.get(view.storage.key) else {
        bail!("it is damaged: it lacks the storage of the tensor")
    };
    file.seek(SeekFrom::Start(start)).map_err(Error::new)?;
    view.read(&mut file, false)
}

/// Reads the last pickle of a file in the legacy format, and returns the offset of each storage's
/// elements by its key. `pickle` is the saved object.
fn storage_starts(mut file: impl Read + Seek, pickle: &Pickle) -> Result<HashMap<String, u64>> {
    const LENGTH_BYTES: u64 = 8;
    let keys = Pickle::read(&mut file)?;

    let mut storages = HashMap::new();
    for (id, object) in (0 as ObjectId..).zip(&pickle.objects) {
        // Persistent references that are not storages hold the source code of a module's class.
        if let &PickleObject::Persistent(fields) = object
            && let Some(&[kind, ..]) = pickle.sequence(fields)
            && pickle.text(kind) == Some("storage")
        {
            let storage = TorchStorage::parse(pickle, id)?;
            storages.entry(storage.key).or_insert(storage);
        }
    }
    let (mut position, mut starts) = (file.stream_position().map_err(Error::new)?, HashMap::new());
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let Some(storage) = keys.text(key).and_then(|key| storages.remove(key)) else {
            bail!("it is damaged: it lists a storage that no tensor has");
        };
        position = position.saturating_add(LENGTH_BYTES);
        starts.insert(storage.key.to_owned(), position);
        position = position.saturating_add(storage.bytes()?);
    }
    let end = file.seek(SeekFrom::End(0)).map_err(Error::new)?;
    ensure!(position <= end, "it is truncated: it should have {position} bytes, and has {end}");
    Ok(starts)
}
