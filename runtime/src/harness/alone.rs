//! Runs a test as the only one in a new process of the test binary.
//!
//! A test needs that to get the emulator in place of CUDA's libraries. So does one with the option
//! `isolate`, whose kernel is forked. A fork from a process that runs other tests could inherit a lock
//! that one of them holds, or a thread pool without its threads, and a correct kernel would hang.

use super::TestConclusion;
use crate::host::env;
use crate::variants::stand_in_for;
use std::io::Write;
use std::process::Command;
use std::time::Duration;
use tensor_parity_kernels::run::process;
use tensor_parity_kernels::{Error, Result, bail};

/// The child process prints these around the test's output, to separate it from libtest's.
const START: &str = "\n[the isolated test starts]\n";
const END: &str = "\n[the isolated test ends]\n";

/// Runs the test `name` in a child process, and returns its report text and whether it failed. The
/// child reaches this function too: there it calls `run`, prints the result as JSON and exits.
pub(super) fn conclusion(
    name: &str,
    is_emulated: bool,
    run: impl FnOnce() -> TestConclusion,
) -> Result<TestConclusion> {
    if env::env()?.isolated_test.as_deref() == Some(name) {
        print!("{START}");
        let conclusion = serde_json::to_string(&run()).map_err(Error::new)?;
        println!("{END}{conclusion}");
        _ = std::io::stdout().flush();
        std::process::exit(0);
    }
    let cannot = |error| Error::new(format_args!("cannot start a process for the test: {error}"));
    let mut command = Command::new(std::env::current_exe().map_err(cannot)?);
    command
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .env(env::ISOLATED_TEST, name);
    let _gpu = is_emulated.then(|| stand_in_for(&mut command)).transpose()?;
    // The child process needs no timeout, since each run of the kernel inside it has its own.
    let outcome = process::run(command, &[], Duration::MAX).map_err(cannot)?;

    let output = String::from_utf8_lossy(&outcome.stdout);
    let parts = output.split_once(START).and_then(|(_, rest)| rest.rsplit_once(END));
    let Some((printed, Ok(conclusion))) =
        parts.map(|(printed, line)| (printed, serde_json::from_str(line)))
    else {
        bail!("the process of `{name}` gave no verdict: it {}", outcome.describe());
    };
    print!("{printed}");
    eprint!("{}", outcome.stderr);
    Ok(conclusion)
}
