//! `cargo parity explain`: runs a script, and judges each of its calls of a compiled function.

mod difference;
mod outcome;
mod suite;
mod text;

use crate::emulate::{Activity, with_card};
use crate::{Status, print};
use outcome::{Explanation, Outcome};
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};
use suite::Suite;
use tensor_parity::__suite::Session;
use tensor_parity::{Error, adapter};
use tensor_parity_python::capture::{self, Call, Ending};

/// Runs a PyTorch script unchanged, and judges each call of something that `torch.compile` returned.
///
/// Each call is compared with eager PyTorch and with the same operations in f64, on its real
/// arguments. It is also saved as a `#[parity_test]`. Python is that of PARITY_PYTHON, or of the
/// active virtual environment, or `python3`.
///
/// Exits with 0 if every difference is rounding, 1 for a finding, and 2 if a call could not be
/// judged or there was none.
#[derive(clap::Args)]
pub struct Options {
    /// Prints the results as JSON. The script's own output goes to standard error
    #[arg(long)]
    json: bool,
    /// The package that gets the tests and their inputs. It is made if it does not exist
    #[arg(long, value_name = "FOLDER", default_value = "parity-cases")]
    out: PathBuf,
    /// Judges only the first N calls
    #[arg(long, value_name = "N")]
    max_calls: Option<usize>,
    /// After a wrong result, does not run the script again to find the optimisation to blame
    #[arg(long)]
    no_blame: bool,
    /// The Python script
    script: PathBuf,
    /// The script's own arguments. Put `--` before them if the first is also an option above
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// All results, as `--json` prints them.
#[derive(Serialize)]
struct Summary {
    version: u32,
    calls: Vec<Explanation>,
    script: Ending,
    /// The file with the tests, unless no call was saved.
    tests: Option<PathBuf>,
    /// What the script has done on the emulated GPU, if it has had one.
    emulator: Option<Activity>,
    exit_code: u8,
}

pub fn run(options: &Options) -> Result<Status, Error> {
    let mut suite = Suite::new(&options.out, &options.script, &options.arguments)?;
    let output = if options.json { io::stderr().into() } else { Stdio::inherit() };
    let max_calls = options.max_calls.unwrap_or(usize::MAX);
    eprintln!("running {}", options.script.display());
    let mut session = Session::inherited().ok();
    let captured = capture::capture(&options.script, &options.arguments, max_calls, output)?;
    if captured.ending.wants_gpu {
        return again_emulated();
    }
    let emulator = session.as_mut().map(Activity::of).transpose()?;

    let (mut calls, mut blamed) = (Vec::<Explanation>::new(), BTreeSet::new());
    for call in &captured.calls {
        let may_blame = !options.no_blame && !blamed.contains(&call.name);
        let doing = || format!("judging {} of {}", call.title(), captured.ending.calls);
        let explanation = match calls.iter().find(|earlier| earlier.is_repeated_by(call)) {
            Some(earlier) => Explanation::repeat(call, earlier),
            None => adapter::with_progress(doing, || explain(call, &mut suite, may_blame))?,
        };
        // That search compiles several times, so it is made once for each function.
        if explanation.verdict == Outcome::Bug {
            blamed.insert(&call.name);
        }
        if !options.json {
            print(&text::of_call(&explanation))?;
        }
        calls.push(explanation);
    }

    let of_script = if calls.is_empty() || captured.ending.is_crash {
        Status::Incomplete
    } else {
        Status::Success
    };
    let status = calls
        .iter()
        .map(|call| call.verdict.status())
        .chain(emulator.as_ref().map(Activity::status))
        .fold(of_script, Status::max);
    let (script, tests) = (captured.ending, suite.finish()?);
    let summary = Summary { version: 1, calls, script, tests, emulator, exit_code: status.code() };
    print(&match options.json {
        true => serde_json::to_string_pretty(&summary).map_err(Error::new)?,
        false => text::of_summary(&summary),
    })?;
    Ok(status)
}

fn explain(call: &Call, suite: &mut Suite, may_blame: bool) -> Result<Explanation, Error> {
    let recorded = call.recorded();
    let replay =
        recorded.as_ref().ok().map(|recorded| suite.add(call, &recorded.case)).transpose()?;
    Ok(match (&call.mismatch, recorded) {
        (Some(mismatch), _) => Explanation::without_reports(call, Outcome::Bug, mismatch),
        (None, Err(problem)) => {
            Explanation::without_reports(call, Outcome::NotJudged, &problem.to_string())
        }
        (None, Ok(recorded)) => {
            Explanation::new(call, &recorded, replay.as_ref().filter(|_| may_blame))
        }
    })
}

/// Runs this command again, with the emulator as its GPU.
fn again_emulated() -> Result<Status, Error> {
    eprintln!("the script wants CUDA and there is no GPU, so it runs again on the emulator");
    let mut command = Command::new(env::current_exe().map_err(Error::new)?);
    command.args(env::args_os().skip(1));
    let exit = with_card(command, |mut command, _| command.status().map_err(Error::new))?;
    let has_code = |status: &Status| exit.code() == Some(status.code().into());
    Ok([Status::Success, Status::Finding].into_iter().find(has_code).unwrap_or(Status::Incomplete))
}
