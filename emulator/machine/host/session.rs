//! The session that this process was started in: its settings, and the log of what happens.

use crate::events::{self, Event};
use crate::job::{Fault, Filler, Settings};
use crate::run::Device;
use crate::serve;
use std::path::PathBuf;
use std::sync::OnceLock;

pub struct Session {
    folder: PathBuf,
}

impl Session {
    /// `None` in the process of a job, even if that was started from within a session.
    pub fn current() -> Option<&'static Self> {
        static CURRENT: OnceLock<Option<Session>> = OnceLock::new();
        let open = || Some(Self { folder: std::env::var_os(events::VARIABLE)?.into() });
        CURRENT.get_or_init(open).as_ref().filter(|_| !serve::is_serving())
    }

    /// They may change between launches.
    pub fn settings(&self) -> Result<Settings, Fault> {
        events::read_settings(&self.folder)
            .map_err(|error| Fault::error(format!("the emulator's session has ended: {error}")))
    }

    pub fn device(&self) -> Result<Device, Fault> {
        Ok(Device { checks_each_launch: true, ..Device::new(self.settings()?, Filler::NAN)? })
    }

    /// A fault that cannot be logged must not go unnoticed, so that ends the process.
    pub fn log(&self, event: &Event) {
        if let Err(error) = events::append(&self.folder, event) {
            eprintln!("tensor-parity: cannot log {event:?}: {error}");
            std::process::abort();
        }
    }
}
