//! The command `cargo parity`.

mod emulate;
mod explain;

use clap::{Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;
use tensor_parity::Error;

/// Tells rounding from bugs in fused tensor kernels.
///
/// Exits with 0 if all is well, 1 for a finding, and 2 if something could not be run or judged.
#[derive(Parser)]
#[command(bin_name = "cargo parity", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Explain(explain::Options),
    Emulate(emulate::Options),
}

/// How a command has ended. A finding outranks a failure to judge something else.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success,
    Incomplete,
    Finding,
}

impl Status {
    fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Finding => 1,
            Self::Incomplete => 2,
        }
    }
}

fn main() -> ExitCode {
    // Cargo passes the name of the subcommand as the first argument.
    let words = std::env::args_os().enumerate().filter(|(at, word)| *at != 1 || word != "parity");
    let result = match Arguments::parse_from(words.map(|(_, word)| word)).command {
        Command::Explain(options) => explain::run(&options),
        Command::Emulate(options) => emulate::run(&options),
    };
    let status = result.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        Status::Incomplete
    });
    status.code().into()
}

/// Unlike `println!`, this does not panic if the reader has closed its pipe.
fn print(text: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::new)
}
