//! Runs whole programs on the emulator, by giving them its stand-ins for CUDA's libraries.

use crate::events::{self, Event};
use crate::wire::Wire;
use crate::{LIBRARY, Settings};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

/// The names by which programs load and link the driver. The others let a build link the closed
/// libraries whose handles it only makes.
const DRIVER: [&str; 5] =
    ["libcuda.so.1", "libcuda.so", "libcublas.so", "libcublasLt.so", "libcurand.so"];

/// An emulated card that child processes can use, with a log of what they do. Each process has memory
/// of its own on it.
pub struct Session {
    folder: PathBuf,
    /// How many bytes of the log have been read.
    position: u64,
}

impl Session {
    /// Sets up a session in an empty folder, for the `program` that [`install`](crate::install) has written.
    pub fn create(folder: &Path, program: &Path, settings: Settings) -> io::Result<Self> {
        // A copy stays even if the cache is cleaned while the session lasts.
        fs::copy(program.with_file_name(LIBRARY), folder.join(LIBRARY))?;
        DRIVER
            .iter()
            .try_for_each(|name| std::os::unix::fs::symlink(LIBRARY, folder.join(name)))?;
        let mut tool = File::options()
            .write(true)
            .create_new(true)
            .mode(0o700)
            .open(folder.join("nvidia-smi"))?;
        let (major, minor) = (settings.architecture / 10, settings.architecture % 10);
        write!(tool, "#!/bin/sh\ncapability={major}.{minor}\n{}", include_str!("nvidia-smi.sh"))?;
        File::create(folder.join(events::LOG))?;
        let session = Self { folder: folder.into(), position: 0 };
        session.write(settings).map(|()| session)
    }

    /// The session that this process was started in, without its earlier events.
    pub fn inherited() -> io::Result<Self> {
        let folder = PathBuf::from(env::var_os(events::VARIABLE).ok_or(io::ErrorKind::NotFound)?);
        Ok(Self { position: folder.join(events::LOG).metadata()?.len(), folder })
    }

    /// Makes a command and its children use the emulator for CUDA. They look in the folders `tools` and
    /// `libraries` last.
    pub fn apply(&self, command: &mut Command, tools: &[PathBuf], libraries: &[PathBuf]) {
        let joined = |first: OsString, variable: &str, last: &[PathBuf]| {
            let inherited = env::var_os(variable).filter(|value| !value.is_empty());
            let parts = iter::once(first).chain(inherited).chain(last.iter().map(Into::into));
            parts.collect::<Vec<_>>().join(":".as_ref())
        };
        command.env(events::VARIABLE, &self.folder).env("TRITON_LIBCUDA_PATH", &self.folder);
        // A preloaded library comes before a program's own copy of the runtime.
        command.env("LD_PRELOAD", joined(DRIVER[0].into(), "LD_PRELOAD", &[]));
        for (variable, last) in
            [("PATH", tools), ("LD_LIBRARY_PATH", libraries), ("LIBRARY_PATH", libraries)]
        {
            command.env(variable, joined(self.folder.clone().into(), variable, last));
        }
    }

    /// Chooses the order in which the threads of later launches take their turns.
    pub fn set_reversed(&self, is_reversed: bool) -> io::Result<()> {
        self.write(Settings { is_reversed, ..events::read_settings(&self.folder)? })
    }

    fn write(&self, settings: Settings) -> io::Result<()> {
        let mut bytes = vec![];
        settings.put(&mut bytes);
        fs::write(self.folder.join(events::SETTINGS), bytes)
    }

    /// What has happened since the last call.
    pub fn events(&mut self) -> io::Result<Vec<Event>> {
        let (mut log, mut bytes) = (File::open(self.folder.join(events::LOG))?, vec![]);
        log.seek(SeekFrom::Start(self.position))?;
        log.read_to_end(&mut bytes)?;
        let (mut rest, mut events, start) = (&bytes[..], vec![], self.position);
        // An event that is still being written is left for the next call.
        while let Some(event) = Event::take(&mut rest) {
            events.push(event);
            self.position = start + (bytes.len() - rest.len()) as u64;
        }
        Ok(events)
    }
}
