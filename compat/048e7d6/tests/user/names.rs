//! The names of tests under each feature, which users put in filters and scripts.

use crate::{Rerun, stored};
use std::collections::BTreeSet;
use std::fs;

/// The stored file of this build's names.
pub fn file() -> String {
    let gpu = match (cfg!(feature = "cuda"), option_env!("PARITY_GPU")) {
        (false, _) => "default",
        (true, Some("off")) => "gpu_off",
        (true, _) => "gpu",
    };
    format!("names/{gpu}{}.txt", if cfg!(feature = "cuda-emulator") { "_emulator" } else { "" })
}

/// A line for each test, which also says whether it is ignored.
pub fn lines() -> Vec<String> {
    let listed = |arguments| -> BTreeSet<String> {
        let text = Rerun::with_arguments(arguments).passes();
        text.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect()
    };
    let ignored = listed(&["--list", "--ignored"]);
    let line = |name| if ignored.contains(&name) { format!("{name} (ignored)") } else { name };
    listed(&["--list"]).into_iter().map(line).collect()
}

/// A later release may add tests, but none may go, be renamed, or begin or cease to be ignored.
#[test]
fn every_test_keeps_its_name() {
    let (before, now) = (fs::read_to_string(stored(&file())).unwrap(), lines());
    let gone: Vec<&str> = before.lines().filter(|&old| !now.iter().any(|new| new == old)).collect();
    assert!(gone.is_empty(), "these are no longer listed so: {gone:#?}");
}
