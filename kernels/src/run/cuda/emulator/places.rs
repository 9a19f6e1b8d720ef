//! The runner's messages, with lines of the source for its addresses.

use super::build::HEADERS;
use crate::run::cache::CacheEntry;
use crate::run::cuda::source::complaints::untagged;
use crate::run::cuda::source::{LAUNCH, TEXT};
use crate::run::process;
use std::fmt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

/// What a thread did. Its line is looked up only when this is shown, and only if binutils are installed.
#[derive(Clone)]
pub struct Event {
    /// It may end with ` @` and the addresses of the thread's calls, the innermost first.
    pub(super) message: String,
    pub(super) program: Arc<CacheEntry>,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PATIENCE: Duration = Duration::from_secs(10);
        let Some((message, calls)) = self.message.rsplit_once("` @") else {
            return f.write_str(&self.message);
        };
        let mut command = Command::new("addr2line");
        command.args(["--inlines", "-e"]).arg(&self.program.path).args(calls.split_whitespace());
        let found = process::run(command, &[], PATIENCE);
        let found = untagged(&String::from_utf8_lossy(
            &found.map(|found| found.stdout).unwrap_or_default(),
        ));
        let mut places = found.lines().filter_map(users_place);
        write!(f, "{message}`")?;
        let Some(innermost) = places.next() else { return Ok(()) };
        write!(f, ", at {innermost}")?;
        places
            .next_back()
            .filter(|call| *call != innermost)
            .map_or(Ok(()), |call| write!(f, ", called from {call}"))
    }
}

/// A line that `addr2line` printed, in a report's words, unless it is in a library.
fn users_place(place: &str) -> Option<String> {
    let (file, line) = place.trim_start_matches("./").rsplit_once(':')?;
    let line: u32 = line.split(' ').next()?.parse().ok().filter(|&line| line > 0)?;
    let is_library =
        [HEADERS, "/include/c++/", "kernel.cpp", LAUNCH].iter().any(|part| file.contains(part));
    match file {
        _ if is_library => None,
        TEXT => Some(format!("line {line} of its source")),
        _ => Some(format!("{file}:{line}")),
    }
}
