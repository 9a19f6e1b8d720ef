//! Built kernels on disk.
//!
//! An entry is a folder. It is built under a temporary name and then renamed, so other processes
//! see all of it or nothing, and need no lock. Its seal holds the whole key and a checksum of the
//! product, so neither a hash collision nor a damaged file gets loaded.

use crate::{Error, Result, Toolchain};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tempfile::TempDir;

/// The file that `build` must leave in its folder.
pub(crate) const PRODUCT: &str = "product";
const SEAL: &str = "seal";
const BUILDING: &str = "building-";
/// What was touched more recently than this may be in use by another process.
const IN_USE: Duration = Duration::from_secs(600);

/// A built product.
pub(crate) struct Entry {
    pub path: PathBuf,
    /// Holds the product when the cache could not take it.
    _temporary: Option<TempDir>,
}

/// The product for `key`, built first if the cache has no sound one.
pub(crate) fn fetch(
    toolchain: &Toolchain,
    key: &str,
    build: impl Fn(&Path) -> Result<()>,
) -> Result<Entry> {
    let build_in = |parent: &Path| -> Result<TempDir> {
        let cannot = |error| {
            Error::new(format_args!("cannot build a kernel in {}: {error}", parent.display()))
        };
        let folder = tempfile::Builder::new()
            .prefix(BUILDING)
            .permissions(private()?)
            .tempdir_in(parent)
            .map_err(cannot)?;
        build(folder.path())?;
        seal(folder.path(), key)
            .and_then(|seal| fs::write(folder.path().join(SEAL), seal))
            .map_err(cannot)?;
        Ok(folder)
    };
    let temporary =
        |folder: TempDir| Entry { path: folder.path().join(PRODUCT), _temporary: Some(folder) };
    let Some(root) =
        toolchain.cache.as_deref().and_then(|cache| open(cache).transpose()).transpose()?
    else {
        return build_in(&std::env::temp_dir()).map(temporary);
    };
    let home = root.join(format!("{:016x}", hash(key.as_bytes())));
    let cached = Entry { path: home.join(PRODUCT), _temporary: None };
    if is_sound(&home, key) {
        _ = fs::File::open(&home).and_then(|folder| folder.set_modified(SystemTime::now()));
        return Ok(cached);
    }
    let folder = match build_in(&root) {
        Ok(folder) => folder,
        Err(_) if !has_room(&root) => return build_in(&std::env::temp_dir()).map(temporary),
        Err(error) => return Err(error),
    };
    trim(&root, toolchain.cache_bytes);
    if home.exists() && !is_sound(&home, key) {
        _ = fs::remove_dir_all(&home);
    }
    // The rename fails if another process got there first.
    Ok(if fs::rename(folder.path(), &home).is_ok() { cached } else { temporary(folder) })
}

/// Writes a source file into the folder of a build.
pub(crate) fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = folder.join(name);
    fs::write(&path, contents)
        .map_err(|error| Error::new(format_args!("cannot write {}: {error}", path.display())))
}

#[cfg(unix)]
fn private() -> Result<fs::Permissions> {
    Ok(std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

#[cfg(not(unix))]
fn private() -> Result<fs::Permissions> {
    Err(Error::new("generated kernels can only be built on Unix; on Windows, use WSL"))
}

/// The folder of entries within `cache`, or `None` if it cannot be written. Code is loaded from it,
/// so it must be this user's alone.
fn open(cache: &Path) -> Result<Option<PathBuf>> {
    let root = cache.join("kernels");
    let is_new = fs::create_dir_all(cache).and_then(|()| fs::create_dir(&root)).is_ok();
    let Ok(probe) = tempfile::tempfile_in(&root).and_then(|file| file.metadata()) else {
        return Ok(None);
    };
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let Ok(folder) = root.metadata() else { return Ok(None) };
        let is_open_to_others = folder.mode() & 0o022 != 0
            && !is_new
            && fs::read_dir(&root).is_ok_and(|mut entries| entries.next().is_some());
        crate::ensure!(
            folder.uid() == probe.uid() && !is_open_to_others,
            "the kernel cache {} can be written by other users, so no code is loaded from it: \
             remove it, or name a private folder in PARITY_CACHE",
            root.display()
        );
        if folder.mode() & 0o077 != 0 && fs::set_permissions(&root, private()?).is_err() {
            return Ok(None);
        }
    }
    Ok(std::path::absolute(root).ok())
}

/// Whether a build could have failed for lack of space.
fn has_room(root: &Path) -> bool {
    use std::io::Write;
    tempfile::tempfile_in(root).and_then(|mut file| file.write_all(&vec![0; 4 << 20])).is_ok()
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

fn seal(folder: &Path, key: &str) -> std::io::Result<String> {
    Ok(format!("{:016x}\n{key}", hash(&fs::read(folder.join(PRODUCT))?)))
}

fn is_sound(folder: &Path, key: &str) -> bool {
    matches!((seal(folder, key), fs::read(folder.join(SEAL))), (Ok(wanted), Ok(found)) if wanted.as_bytes() == found)
}

/// Removes the entries that were used longest ago until the rest fit, and what killed builds left.
fn trim(root: &Path, limit: u64) {
    let describe = |entry: fs::DirEntry| {
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let files = fs::read_dir(entry.path()).ok()?.flatten();
        Some((age, files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>(), entry))
    };
    // Measuring a large cache takes longer than a compile, so it is done once in a while.
    let stamp = root.join("trimmed");
    let since = stamp
        .metadata()
        .and_then(|stamp| stamp.modified())
        .map(|time| time.elapsed().unwrap_or_default());
    if since.is_ok_and(|since| since < Duration::from_secs(60)) || fs::write(&stamp, "\n").is_err()
    {
        return;
    }
    let mut entries: Vec<_> =
        fs::read_dir(root).into_iter().flatten().flatten().filter_map(describe).collect();
    entries.sort_by_key(|entry| entry.0);
    let mut total = 0;
    for (age, bytes, entry) in entries {
        let is_building = entry.file_name().to_string_lossy().starts_with(BUILDING);
        total += bytes;
        let is_stale = if is_building { age > 6 * IN_USE } else { total > limit && age > IN_USE };
        if is_stale {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
