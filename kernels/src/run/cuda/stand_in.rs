//! Gives a child process the emulator in place of CUDA's driver and runtime, and the compiler too.

use super::emulator::{program, settings};
use super::nvcc::{self, Architecture};
use crate::run::Toolchain;
use crate::{Error, Result};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;
pub use tensor_parity_emulator::{Event, FaultKind, Session};

/// An emulated card for child processes. It lasts until this value is dropped.
pub struct StandIn {
    /// What the processes do on the card.
    pub session: Session,
    /// The folder of the CUDA toolkit.
    toolkit: Option<PathBuf>,
    nvrtc: Option<PathBuf>,
    _folder: TempDir,
}

impl StandIn {
    /// `architecture` is a name such as `sm_90`.
    pub fn new(architecture: &str, toolchain: &Toolchain) -> Result<Self> {
        let settings = settings(Architecture::named(architecture)?.number, toolchain);
        settings.check().map_err(Error::new)?;
        let (program, cannot) = (program(toolchain)?, |error| {
            Error::new(format_args!("cannot set up the emulator: {error}"))
        });
        let folder = tempfile::tempdir().map_err(cannot)?;
        let session = Session::create(folder.path(), &program.path, settings).map_err(cannot)?;
        // Many programs bring their own compiler or need none, so they may still run without a toolkit.
        let toolkit = nvcc::toolkit(toolchain)
            .inspect_err(|error| eprintln!("{error}"))
            .ok()
            .map(|toolkit| toolkit.root);
        Ok(Self {
            session,
            toolkit,
            nvrtc: toolchain.nvrtc.clone().filter(|path| path.is_dir()),
            _folder: folder,
        })
    }

    /// Makes a command and its children use this card.
    pub fn apply(&self, command: &mut Command) {
        let of_toolkit =
            self.toolkit.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]);
        let libraries = Vec::from_iter(self.nvrtc.iter().cloned().chain(of_toolkit));
        self.session.apply(
            command,
            self.toolkit.as_ref().map(|root| root.join("bin")).as_slice(),
            &libraries,
        );
        let Some(root) = &self.toolkit else { return };
        // With line information, reports have source lines, and machine code keeps its PTX.
        for (name, value) in [
            ("CUDA_HOME", &**root),
            ("CUDA_PATH", root),
            ("NVCC_APPEND_FLAGS", "-lineinfo".as_ref()),
        ] {
            command.env(name, std::env::var_os(name).unwrap_or(value.into()));
        }
    }
}
