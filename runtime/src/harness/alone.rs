//! A test with `isolate` runs again as the only one in a new process.
//!
//! Its kernel is forked from there. A fork from among other tests could inherit a lock that one of them holds, or a
//! pool of threads without its threads, and hang through no fault of the kernel's.

use super::TestConclusion;
use crate::host::env;

use std::io::Write;
use std::process::Command;
use std::time::Duration;
use tensor_parity_kernels::run::process;
use tensor_parity_kernels::{Error, Result, bail};

/// What the new process prints before and after the test, to part its output from libtest's.
const START: &str = "\n[the isolated test starts]\n";
const END: &str = "\n[the isolated test ends]\n";

/// The conclusion of the test of this name, which `run` reaches in its own process.
pub(super) fn conclusion(
    name: &str,
    run: impl FnOnce() -> TestConclusion,
) -> Result<TestConclusion> {
    if env::env()?.alone.as_deref() == Some(name) {
        print!("{START}");
        let conclusion = serde_json::to_string(&run()).map_err(Error::new)?;
        println!("{END}{conclusion}");
        _ = std::io::stdout().flush();
        std::process::exit(0);
    }
    let cannot = |error| Error::new(format_args!("cannot start a process for `isolate`: {error}"));
    let mut command = Command::new(std::env::current_exe().map_err(cannot)?);
    command.args([name, "--exact", "--include-ignored", "--nocapture"]).env(env::ALONE, name);
    // Each run of the kernel has its own limit.
    let outcome = process::run(command, &[], Duration::MAX).map_err(cannot)?;

    let output = String::from_utf8_lossy(&outcome.stdout);
    let parts = output.split_once(START).and_then(|(_, rest)| rest.rsplit_once(END));
    let Some((printed, Ok(conclusion))) =
        parts.map(|(printed, line)| (printed, serde_json::from_str(line)))
    else {
        bail!("the process for `isolate` gave no verdict on `{name}`: it {}", outcome.describe());
    };
    print!("{printed}");
    eprint!("{}", outcome.stderr);
    Ok(conclusion)
}
