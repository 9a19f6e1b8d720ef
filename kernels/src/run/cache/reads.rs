//! Tracks the files that a build depends on, so that the cache can tell when an entry is out of
//! date. These files are only known after the build has run.

use super::hash;
use super::includes::IncludeDirective::{Angled, IncludedByMacro, Quoted, TestedByMacro};
use super::includes::directives;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// To detect changes, a file up to this size is identified by a hash of its contents, and a larger
/// one by its metadata. Large files are mostly compilers and libraries, which would take longer to
/// read than a kernel takes to build.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// The files that a build read, and the paths where it looked for a file and found none. A new file
/// at such a path could shadow a header, so it invalidates the build too.
#[derive(Clone, Default)]
pub(crate) struct BuildInputs {
    found: BTreeSet<PathBuf>,
    missing: BTreeSet<PathBuf>,
    /// True if the build may have read more than is listed. Its result is then not cached.
    is_incomplete: bool,
}

/// The state of one file when a build read it.
#[derive(Serialize, Deserialize)]
struct FileState {
    stamp: String,
    fingerprint: String,
}

/// Each path that a build looked at, with the state of the file if there was one.
type Fingerprints = BTreeMap<PathBuf, Option<FileState>>;

impl BuildInputs {
    /// The inputs of a build that cannot report which files it read.
    pub fn unknown() -> Self {
        Self { is_incomplete: true, ..Self::default() }
    }

    /// The inputs of a compiler that read `files`, and that looks for headers in the `search`
    /// folders.
    pub fn of_files(files: &[PathBuf], search: &[PathBuf]) -> Self {
        let below_search =
            |file| search.iter().filter_map(move |folder| Path::strip_prefix(file, folder).ok());
        // Each file's path relative to a search folder. These cover the headers that were named by
        // a macro or on the command line, which the scan for `#include` lines below cannot see.
        let names: Vec<&Path> = files.iter().flat_map(|file| below_search(file)).collect();
        let mut wanted: BTreeSet<PathBuf> = names.iter().map(PathBuf::from).collect();
        let mut reads = Self { found: files.iter().cloned().collect(), ..Self::default() };
        for file in files {
            let beside = file.parent().unwrap_or(file);
            for directive in directives(&text_of(file)) {
                match directive {
                    Quoted(name) => {
                        reads.probe(beside.join(&name));
                        wanted.insert(name.into());
                    }
                    Angled(name) => _ = wanted.insert(name.into()),
                    IncludedByMacro => {
                        names.iter().for_each(|name| _ = reads.probe(beside.join(name)));
                    }
                    TestedByMacro => reads.is_incomplete = true,
                }
            }
        }
        for folder in search {
            wanted.iter().for_each(|name| _ = reads.probe(folder.join(name)));
        }
        reads
    }

    /// The inputs of a build that has failed, and so has not listed what it read: every header that `source`,
    /// placed in `folder`, could include directly or indirectly.
    #[cfg(builds_cuda)]
    pub fn reachable(source: &str, folder: &Path, search: &[PathBuf]) -> Self {
        let (mut reads, mut followed) = (Self::default(), BTreeSet::new());
        let mut pending = vec![(source.to_owned(), folder.to_owned())];
        while let Some((text, beside)) = pending.pop() {
            for directive in directives(&text) {
                let (Quoted(name) | Angled(name)) = directive else {
                    return Self::unknown();
                };
                let folders = search.iter().map(PathBuf::as_path).chain([&beside, folder]);
                for file in folders.map(|folder| folder.join(&name)) {
                    let parent = file.parent().unwrap_or(&file).to_owned();
                    // Headers that include each other through `..` have ever longer paths, so files
                    // are compared by their canonical folder.
                    let place = (parent.canonicalize().ok(), file.file_name().map(PathBuf::from));
                    if reads.probe(file.clone()) && followed.insert(place) {
                        pending.push((text_of(&file), parent));
                    }
                }
            }
        }
        reads
    }

    /// Records a path where the build may have looked for a file. Returns true if a file is there.
    pub fn probe(&mut self, path: PathBuf) -> bool {
        if path.is_file() {
            self.found.insert(path);
            return true;
        }
        // Recording the outermost missing folder covers every path inside it.
        let outermost = path.ancestors().take_while(|part| !part.exists()).last();
        self.missing.extend(outermost.map(Path::to_owned));
        false
    }

    /// Drops the paths inside the build's own `folder`. Those files are determined by the cache
    /// key, and the folder is about to be renamed.
    pub(super) fn outside(self, folder: &Path) -> Self {
        let outside = |path: PathBuf| {
            let Ok(within) = path.strip_prefix(folder) else { return Some(path) };
            Some(folder.parent()?.join(within.strip_prefix("..").ok()?))
        };
        let [found, missing] =
            [self.found, self.missing].map(|paths| paths.into_iter().filter_map(outside).collect());
        Self { found, missing, ..self }
    }

    /// Serialises the state of the files that a build read, to be stored with its cache entry.
    /// Returns `None` if the list is incomplete, or if a file may have changed since the build
    /// began at `start`.
    pub fn record(&self, start: SystemTime) -> Option<String> {
        if self.is_incomplete {
            return None;
        }
        let mut record: Fingerprints =
            self.missing.iter().map(|path| (path.clone(), None)).collect();
        for file in &self.found {
            let (stamp, fingerprint) = (stamp(&file.metadata().ok()?), fingerprint(file)?);
            record.insert(file.clone(), Some(FileState { stamp, fingerprint }));
            // The age is checked after the fingerprint, so that an edit in between is noticed.
            is_older(file, start).then_some(())?;
        }
        serde_json::to_string(&record).ok()
    }

    /// True if none of the files that [`record`](Self::record) listed has since changed, appeared or
    /// gone.
    pub fn are_unchanged(record: &str) -> bool {
        let is_unchanged =
            |(path, recorded): (PathBuf, Option<FileState>)| match (recorded, path.metadata()) {
                (None, Err(_)) => true,
                // The file predates the build, so any later edit would have changed its inode, size or
                // timestamps.
                (Some(old), Ok(file)) => {
                    old.stamp == stamp(&file) || Some(old.fingerprint) == fingerprint(&path)
                }
                _ => false,
            };
        serde_json::from_str::<Fingerprints>(record)
            .is_ok_and(|files| files.into_iter().all(is_unchanged))
    }
}

fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// A string that changes whenever the file does, or `None` if the path does not exist.
pub(crate) fn fingerprint(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    let is_hashed = file.is_file() && file.len() <= MAX_HASHED_BYTES;
    Some(match is_hashed.then(|| fs::read(path)) {
        Some(Ok(contents)) => format!("{:016x}", hash(&contents)),
        _ => stamp(&file),
    })
}

/// A file's inode, size and timestamps, which can be compared without reading it.
fn stamp(file: &Metadata) -> String {
    let since_1970 = |time: Option<SystemTime>| time?.duration_since(SystemTime::UNIX_EPOCH).ok();
    let times = [file.modified().ok(), last_change(file)].map(since_1970);
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(file);
    #[cfg(not(unix))]
    let inode = 0;
    format!("{inode} {} {times:?}", file.len())
}

/// True if the file, and each symbolic link in its path, was last changed before `time`.
fn is_older(file: &Path, time: SystemTime) -> bool {
    let links = file.ancestors().filter(|part| part.is_symlink()).map(Path::symlink_metadata);
    let mut parts = links.chain([file.metadata()]);
    parts.all(|part| part.ok().and_then(|part| last_change(&part)).is_some_and(|last| last < time))
}

/// An upper bound on the time of a file's last change. It uses `ctime`, since tools can set `mtime`
/// back.
#[cfg(unix)]
fn last_change(file: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;
    /// The coarsest resolution among file systems that store no fractions of a second.
    const COARSE_STEP: Duration = Duration::from_secs(2);
    let stamp = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    let margin = if stamp.subsec_nanos() == 0 { COARSE_STEP } else { Duration::ZERO };
    Some(SystemTime::UNIX_EPOCH + stamp + margin)
}

#[cfg(not(unix))]
fn last_change(file: &Metadata) -> Option<SystemTime> {
    file.modified().ok()
}
