//! Remembers the parsed headers of recent files. A model is loaded with one call for each tensor,
//! and parsing its whole header in each call would take quadratic time.

use crate::Result;
use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

/// The coarsest clock of a common file system, which is that of FAT. A file that is younger than
/// this can change again and keep its time of modification, so its header is not remembered.
const CLOCK_TICK: Duration = Duration::from_secs(2);
/// The number of headers that a thread remembers.
const REMEMBERED: usize = 16;

thread_local! {
    /// The most recently used header comes first.
    static HEADERS: RefCell<VecDeque<(FileStamp, Rc<dyn Any>)>> = RefCell::default();
}

/// The properties of a file of which at least one changes when its contents do.
#[derive(Clone, PartialEq)]
struct FileStamp {
    path: PathBuf,
    len: u64,
    modified: SystemTime,
    /// The inode and the time of its last change, which differ for a copy that keeps `modified`.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

/// Identifies the contents of an open file, if that is possible without reading them.
pub(super) struct FileVersion(Option<FileStamp>);

impl FileVersion {
    pub const UNKNOWN: Self = Self(None);

    pub fn of(path: &Path, file: &File) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self(file.metadata().ok().and_then(|metadata| {
            let modified = metadata.modified().ok()?;
            (modified.elapsed().ok()? > CLOCK_TICK).then(|| FileStamp {
                path: path.to_owned(),
                len: metadata.len(),
                modified,
                #[cfg(unix)]
                inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
            })
        }))
    }

    /// Calls `parse`, unless a result of its type is remembered for this version of the file.
    pub fn parsed<T: Any>(&self, parse: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        let Some(stamp) = &self.0 else { return parse().map(Rc::new) };
        let remembered = HEADERS.with_borrow_mut(|headers| {
            let at = headers.iter().position(|(of, header)| of == stamp && header.is::<T>())?;
            headers.remove(at)?.1.downcast().ok()
        });
        let header = remembered.map_or_else(|| parse().map(Rc::new), Ok)?;
        HEADERS.with_borrow_mut(|headers| {
            headers.push_front((stamp.clone(), header.clone()));
            headers.truncate(REMEMBERED);
        });
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a second look at the file finds the first one's header. `change` runs in between.
    fn is_remembered(age: Duration, change: impl Fn(&File)) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        let parsed =
            |header: u8| FileVersion::of(file.path(), file.as_file()).parsed(|| Ok(header));
        file.as_file().set_modified(SystemTime::now() - age).unwrap();
        parsed(1).unwrap();
        change(file.as_file());
        *parsed(2).unwrap() == 1
    }

    #[test]
    fn only_a_file_that_cannot_have_changed_is_not_parsed_again() {
        let old = 10 * CLOCK_TICK;
        assert!(is_remembered(old, |_| {}));
        assert!(!is_remembered(Duration::ZERO, |_| {}));
        assert!(!is_remembered(old, |file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap()));
    }
}
