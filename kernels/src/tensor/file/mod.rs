//! Loading and saving tensors. Loading supports `.npy`, `.npz`, safetensors and `torch.save` files,
//! and detects the format from the contents.

mod archive;
#[cfg(feature = "gguf")]
mod gguf;
mod npy;
mod npz;
mod safetensors;
mod shards;
mod stored;
mod torch;
mod version;

pub use self::safetensors::to_safetensors;

use crate::{Error, HostTensor, Result, bail, ensure};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use version::FileVersion;

impl HostTensor {
    /// Reads the only tensor in a `.npy`, `.npz` or safetensors file, or in a file from
    /// `torch.save`.
    ///
    /// The tensor is contiguous, and keeps its dtype. Integers of a type that
    /// [`DType`](crate::DType) lacks (`int16`, `uint16` and `uint64`) become `i64`.
    ///
    /// A file from `torch.save` may hold a tensor, or dicts, lists and tuples of tensors and plain
    /// values. No code in it is ever run, so the tensors inside any other Python object, such as a
    /// whole `nn.Module`, cannot be read.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, or holds several tensors. The message names the file
    /// and the cause.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), None)
    }

    /// Reads one of the tensors in a `.npz` or safetensors file, or in a file from `torch.save`.
    /// The other tensors are not loaded.
    ///
    /// In nested dicts and lists, the name is the keys and positions joined with dots, so Python's
    /// `checkpoint["model"]["fc.weight"]` is `"model.fc.weight"`. For a model that is split into
    /// several files, give the path of its index, such as `model.safetensors.index.json` or
    /// `pytorch_model.bin.index.json`.
    ///
    /// # Errors
    /// If the file cannot be read or is damaged. If it has no tensor of this name, the message
    /// lists the names that it has.
    pub fn load_named(path: impl AsRef<Path>, name: &str) -> Result<Self> {
        load(path.as_ref(), Some(name))
    }

    /// Writes tensors with their names to a safetensors file.
    ///
    /// # Errors
    /// If the file cannot be written, or a name is given twice or is `__metadata__`, which the
    /// format reserves.
    pub fn save_named<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (&'a str, &'a Self)>,
    ) -> Result<()> {
        let tensors: Vec<_> =
            tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect();
        let path = path.as_ref();
        std::fs::write(path, to_safetensors(&tensors)?)
            .map_err(|error| Error::new(format_args!("cannot write {}: {error}", path.display())))
    }
}

fn load(path: &Path, name: Option<&str>) -> Result<HostTensor> {
    with_file(path, |mut file, version| {
        if !matches!(format_of(&mut file)?, FileFormat::ShardIndex) {
            return read_version(file, version, name);
        }
        let (shard, name) = shards::find(file, version, name)?;
        with_file(&path.with_file_name(shard), |file, version| {
            read_version(file, version, Some(&name))
        })
    })
}

/// Opens a file, passes it to `read`, and adds the path to any error.
fn with_file<T>(
    path: &Path,
    read: impl FnOnce(BufReader<File>, &FileVersion) -> Result<T>,
) -> Result<T> {
    let opened = File::open(path).map(|file| (FileVersion::of(path, &file), file));
    (opened.map_err(Error::new))
        .and_then(|(version, file)| read(BufReader::new(file), &version))
        .map_err(|error| Error::new(format_args!("cannot load {}: {error}", path.display())))
}

/// Reads the tensor called `name` from an open file, or the file's only tensor if `name` is `None`.
pub fn read(file: impl Read + Seek, name: Option<&str>) -> Result<HostTensor> {
    read_version(file, &FileVersion::UNKNOWN, name)
}

fn read_version(
    mut file: impl Read + Seek,
    version: &FileVersion,
    name: Option<&str>,
) -> Result<HostTensor> {
    match format_of(&mut file)? {
        FileFormat::Safetensors => safetensors::read(file, version, name),
        FileFormat::Npy => {
            ensure!(name.is_none(), "a .npy file holds one tensor without a name; use `load`");
            npy::read(file)
        }
        FileFormat::Zip => {
            let archive = archive::open(file, version)?;
            match &*version.parsed(|| Ok(torch::folder(&archive)))? {
                Some(folder) => torch::read(&archive, version, folder, name),
                None => npz::read(&archive, version, name),
            }
        }
        FileFormat::LegacyTorch => torch::read_legacy(file, version, name),
        FileFormat::ShardIndex => bail!("it is JSON, which holds no tensor"),
    }
}

enum FileFormat {
    Safetensors,
    Npy,
    Zip,
    LegacyTorch,
    ShardIndex,
}

/// Detects a file's format from its first bytes, and rewinds the file.
fn format_of(file: &mut (impl Read + Seek)) -> Result<FileFormat> {
    let mut start = vec![];
    file.by_ref().take(64).read_to_end(&mut start).map_err(Error::new)?;
    file.rewind().map_err(Error::new)?;
    let has = |bytes: &[u8]| start.windows(bytes.len()).any(|window| window == bytes);
    Ok(match start[..] {
        [] => bail!("the file is empty"),
        _ if start.get(8) == Some(&b'{') && start[4..8] == [0; 4] => FileFormat::Safetensors,
        _ if start.starts_with(&npy::MAGIC[..start.len().min(npy::MAGIC.len())]) => FileFormat::Npy,
        [b'P', b'K', ..] => FileFormat::Zip,
        [b'G', b'G', b'U', b'F', ..] => {
            bail!("it is a GGUF file; use `Packed::load`, with the feature `gguf`")
        }
        [0x80, 2..=5, ..] if has(torch::LEGACY_MAGIC) => FileFormat::LegacyTorch,
        [0x80, 2..=5, 1..=255, ..] => bail!("{PICKLED}"),
        _ if start.trim_ascii_start().starts_with(b"{") && !has(&[0]) => FileFormat::ShardIndex,
        _ if start.starts_with(b"version https://git-lfs") => {
            bail!("it is a Git LFS pointer; fetch the file with `git lfs pull`")
        }
        _ => bail!("it is not a .npy, .npz, safetensors or PyTorch file, or its start is cut off"),
    })
}

const PICKLED: &str = "it is pickled, and a pickle can run code; save it with safetensors, `torch.save` or `numpy.save`";

/// Picks `wanted` from a file's tensors, or the only one if `wanted` is `None`. On failure, the
/// error lists the available names.
fn choose<'a, T>(
    tensors: &'a BTreeMap<String, T>,
    wanted: Option<&str>,
) -> Result<(&'a String, &'a T)> {
    const LISTED: usize = 100;
    ensure!(!tensors.is_empty(), "it holds no tensor");
    let found = match wanted {
        Some(name) => tensors.get_key_value(name),
        None => tensors.first_key_value().filter(|_| tensors.len() == 1),
    };
    if let Some(found) = found {
        return Ok(found);
    }
    let mut names = Vec::from_iter(tensors.keys());
    // If the list must be cut short, keep the names that share the longest prefix and suffix with
    // the wanted one.
    let (text, total) = (wanted.unwrap_or_default(), names.len());
    let likeness = |name: &str| {
        let prefix = name.bytes().zip(text.bytes()).take_while(|(a, b)| a == b);
        let suffix = name.bytes().rev().zip(text.bytes().rev()).take_while(|(a, b)| a == b);
        prefix.count() + suffix.count()
    };
    names.sort_by_key(|&name| (Reverse(if total > LISTED { likeness(name) } else { 0 }), name));
    names.truncate(LISTED);
    let more = if total > LISTED { format!(" and {} more", total - LISTED) } else { String::new() };
    match wanted {
        Some(name) => bail!("it has no tensor {name:?}; it has {names:?}{more}"),
        None => bail!("it holds {total} tensors; choose one with `load_named`: {names:?}{more}"),
    }
}
