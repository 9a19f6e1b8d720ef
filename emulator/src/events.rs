//! The files of a session, through which its programs and its owner talk. Both the client and the
//! machine compile this file.

use crate::job::{Fault, Settings};
use crate::wire::{Wire, wire_enum, wire_struct};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// The environment variable with the session's folder. It is set only for a session's programs.
pub const VARIABLE: &str = "PARITY_EMULATOR_SESSION";

pub const SETTINGS: &str = "settings";
pub const LOG: &str = "log";

/// Something that a program has done on the emulated card.
#[derive(Clone, Debug)]
pub enum Event {
    /// A kernel has run, or has been stopped by the fault that follows.
    Launch(KernelRun),
    /// A call has returned an error because of this fault.
    Fault(Fault),
    /// The operator of this name has run on the CPU, in the place of a closed library's kernel.
    OnCpu(String),
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct KernelRun {
    /// The kernel's name in its source.
    pub name: String,
    /// True if it has used atomic or volatile accesses, so that its result may depend on the order of threads.
    pub depends_on_order: bool,
}

wire_struct!(KernelRun { name, depends_on_order });
wire_enum!(Event { 0 => Launch(run), 1 => Fault(fault), 2 => OnCpu(name) });

pub fn read_settings(folder: &Path) -> io::Result<Settings> {
    Wire::take(&mut &fs::read(folder.join(SETTINGS))?[..]).ok_or(io::ErrorKind::InvalidData.into())
}

/// The event goes out in one write, so that those of several processes do not mix.
#[allow(dead_code, reason = "only the machine logs")]
pub fn append(folder: &Path, event: &Event) -> io::Result<()> {
    let mut bytes = vec![];
    event.put(&mut bytes);
    fs::File::options().append(true).open(folder.join(LOG))?.write_all(&bytes)
}
