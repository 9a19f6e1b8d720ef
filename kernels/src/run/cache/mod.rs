//! The on-disk cache of built kernels.
//!
//! An entry is a folder. It is built under a temporary name and then renamed, so other processes
//! see all of it or nothing, and need no lock. The entry's *seal* file holds the whole key and a
//! checksum of the built file, the *product*, so neither a hash collision nor a damaged file gets
//! loaded.
//!
//! The key holds what is known before a build, such as the source and the flags. An entry also has
//! a *record* of the files that its build read, and is used only while they are unchanged. The
//! entry's name is a hash of both the key and the record, because the dynamic loader would mistake
//! a rebuilt library at the same path for the one that it already has open. For each key, a
//! *pointer* file names the latest entry.

mod includes;
mod reads;

pub(crate) use reads::{BuildInputs, fingerprint};

use crate::run::Toolchain;
use crate::{Error, Result};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tempfile::TempDir;

/// The name under which a build must leave its result, such as a shared library, in its folder.
pub(crate) const PRODUCT: &str = "product";
const SEAL: &str = "seal";
const RECORD: &str = "reads";
/// The prefix of the name of a pointer file, which names the latest cache entry for one key.
const POINTER: &str = "latest-";
/// The prefix of the name of a folder whose build has not finished.
const BUILDING: &str = "building-";
/// A cache entry that was used more recently than this is never evicted, since another process may
/// still be using it.
const IN_USE: Duration = Duration::from_secs(600);

/// A built file, from the cache or from a new build.
pub(crate) struct CacheEntry {
    pub path: PathBuf,
    /// Keeps the built file's temporary folder alive if it could not be moved into the cache.
    _temporary: Option<TempDir>,
}

/// A finished build that is not in the cache yet.
struct UncachedBuild {
    folder: TempDir,
    /// The name of the cache entry to create, or `None` if the build must not be reused.
    name: Option<String>,
}

impl UncachedBuild {
    /// Runs `build` in a new temporary folder within `parent`. Then adds the two files by which a
    /// cache entry is validated: the list of files that the build read, and the key with checksums.
    fn new(parent: &Path, key: &str, build: impl Fn(&Path) -> Result<BuildInputs>) -> Result<Self> {
        let cannot = |error| {
            Error::new(format_args!("cannot build a kernel in {}: {error}", parent.display()))
        };
        let mut builder = tempfile::Builder::new();
        builder.prefix(BUILDING).permissions(owner_only()?);
        let folder = builder.tempdir_in(parent).map_err(cannot)?;
        let path = folder.path();
        // The start time comes from the file system, whose clock lags behind `SystemTime::now`.
        let start = path.metadata().and_then(|folder| folder.modified()).map_err(cannot)?;
        let reads = build(path)?.outside(path);
        let Some(record) = reads.record(start) else {
            return Ok(Self { folder, name: None });
        };
        write(path, RECORD, &record)?;
        write(path, SEAL, seal(path, key, &record).map_err(cannot)?)?;
        let name = format!("{:016x}", hash(format!("{key}{record}").as_bytes()));
        Ok(Self { folder, name: Some(name) })
    }

    fn into_temporary(self) -> CacheEntry {
        CacheEntry { path: self.folder.path().join(PRODUCT), _temporary: Some(self.folder) }
    }
}

/// Returns the built file for `key`, and builds it first if the cache has no valid entry. `build`
/// is given an empty folder, must write the file [`PRODUCT`] there, and returns the files that it
/// read.
pub(crate) fn fetch(
    toolchain: &Toolchain,
    key: &str,
    build: impl Fn(&Path) -> Result<BuildInputs>,
) -> Result<CacheEntry> {
    let uncached = || Ok(UncachedBuild::new(&std::env::temp_dir(), key, &build)?.into_temporary());
    let Some(cache) = &toolchain.cache else { return uncached() };
    let Some(root) = open(cache, "kernels")? else { return uncached() };
    let pointer = root.join(format!("{POINTER}{:016x}", hash(key.as_bytes())));
    if let Some(entry) = target(&pointer).and_then(|home| reuse(&home, key)) {
        return Ok(entry);
    }
    let built = match UncachedBuild::new(&root, key, &build) {
        Ok(built) => built,
        Err(_) if !has_room(&root) => return uncached(),
        Err(error) => return Err(error),
    };
    trim(&root, toolchain.cache_bytes);
    let Some(name) = &built.name else { return Ok(built.into_temporary()) };
    let home = root.join(name);
    if home.exists() && sealed_record(&home, key).is_none() {
        _ = fs::remove_dir_all(&home);
    }
    // The rename fails if the entry already exists: another process got there first, or an edit to
    // a header was undone.
    let is_moved = fs::rename(built.folder.path(), &home).is_ok();
    _ = fs::write(pointer, name);
    if !is_moved {
        return Ok(built.into_temporary());
    }
    Ok(CacheEntry { path: home.join(PRODUCT), _temporary: None })
}

/// Reads the name of a cache entry from the file `pointer`, and returns the path of that entry.
fn target(pointer: &Path) -> Option<PathBuf> {
    Some(pointer.with_file_name(fs::read_to_string(pointer).ok()?))
}

/// Returns the entry in the folder `home` if it is intact and up to date, and marks it as used.
fn reuse(home: &Path, key: &str) -> Option<CacheEntry> {
    BuildInputs::are_unchanged(&sealed_record(home, key)?).then_some(())?;
    _ = fs::File::open(home).and_then(|folder| folder.set_modified(SystemTime::now()));
    Some(CacheEntry { path: home.join(PRODUCT), _temporary: None })
}

/// Writes a source file into the folder of a build.
pub(crate) fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = folder.join(name);
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(&path, contents))
        .map_err(|error| Error::new(format_args!("cannot write {}: {error}", path.display())))
}

/// The readable entries of a folder. A folder that cannot be read has none.
pub(crate) fn list(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Removes everything but the built file, [`PRODUCT`], from the folder of a build.
#[cfg(builds_cuda)]
pub(crate) fn keep_only_product(folder: &Path) {
    for path in list(folder).map(|entry| entry.path()).filter(|path| !path.ends_with(PRODUCT)) {
        _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
}

/// Permissions that give access to the owner only.
#[cfg(unix)]
fn owner_only() -> Result<fs::Permissions> {
    Ok(std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

#[cfg(not(unix))]
fn owner_only() -> Result<fs::Permissions> {
    Err(Error::new("generated kernels can only be built on Unix; on Windows, use WSL"))
}

/// Creates or opens the folder `name` within `cache`, and returns `None` if it is not writable.
/// Code is loaded from that folder, so it is an error if other users could have written to it.
pub(crate) fn open(cache: &Path, name: &str) -> Result<Option<PathBuf>> {
    let root = cache.join(name);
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
        if folder.mode() & 0o077 != 0 && fs::set_permissions(&root, owner_only()?).is_err() {
            return Ok(None);
        }
    }
    Ok(std::path::absolute(root).ok())
}

/// True if 4 MiB can be written to `root`. If not, a build may have failed for lack of space.
fn has_room(root: &Path) -> bool {
    use std::io::Write;
    tempfile::tempfile_in(root).and_then(|mut file| file.write_all(&vec![0; 4 << 20])).is_ok()
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

/// What the seal file of the cache entry in `folder` should hold: checksums of the built file and
/// of `record`, the list of files that the build read, and then the whole key. It exposes damage
/// and hash collisions.
fn seal(folder: &Path, key: &str, record: &str) -> std::io::Result<String> {
    let product = fs::read(folder.join(PRODUCT))?;
    Ok(format!("{:016x} {:016x}\n{key}", hash(&product), hash(record.as_bytes())))
}

/// An entry's record of the files that its build read, if the entry is intact and is for `key`.
fn sealed_record(folder: &Path, key: &str) -> Option<String> {
    let record = fs::read_to_string(folder.join(RECORD)).ok()?;
    let found = fs::read_to_string(folder.join(SEAL)).ok()?;
    (seal(folder, key, &record).ok()? == found).then_some(record)
}

/// Removes the least recently used cache entries until the rest fit into `limit` bytes. Also
/// removes the folders of killed builds, and the files that still point to a removed entry.
fn trim(root: &Path, limit: u64) {
    let age = |file: fs::Metadata| Some(file.modified().ok()?.elapsed().unwrap_or_default());
    let describe = |entry: fs::DirEntry| {
        let age = age(entry.metadata().ok()?)?;
        let files = fs::read_dir(entry.path()).ok()?.flatten();
        Some((age, files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>(), entry))
    };
    // Measuring a large cache takes longer than a compile, so it is done at most once a minute.
    let stamp = root.join("trimmed");
    let is_recent = stamp.metadata().ok().and_then(age).is_some_and(|age| age.as_secs() < 60);
    if is_recent || fs::write(&stamp, "\n").is_err() {
        return;
    }
    let mut entries: Vec<_> = list(root).filter_map(describe).collect();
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
    for file in list(root) {
        let is_pointer = file.file_name().to_string_lossy().starts_with(POINTER);
        if is_pointer && target(&file.path()).is_some_and(|home| !home.exists()) {
            _ = fs::remove_file(file.path());
        }
    }
}
