//! The card that source is built for.

use super::super::Job;
use crate::{Error, Result, ensure};
use std::fmt;

/// A GPU architecture, such as `sm_90` or `sm_90a`.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    /// The compute capability, such as 90.
    pub number: u32,
    /// The `a` or `f` that adds the features of one chip or family, if there is one.
    suffix: String,
    /// True if the code runs in the emulator, whose runtime library it must then use.
    pub(in super::super) is_emulated: bool,
}

impl Architecture {
    /// The architecture of a real card with this name.
    pub fn named(name: &str) -> Result<Self> {
        let digits =
            name.strip_prefix("sm_").map(|rest| rest.strip_suffix(['a', 'f']).unwrap_or(rest));
        let number = digits.and_then(|digits| digits.parse().ok());
        let number = number.ok_or_else(|| {
            Error::new(format_args!("{name:?} is not an architecture such as sm_80"))
        })?;
        Ok(Self { number, suffix: name.matches(['a', 'f']).collect(), is_emulated: false })
    }

    /// The emulated card that a job asks for. It is `sm_90` by default.
    pub fn emulated(job: &Job) -> Result<Self> {
        Ok(Self {
            is_emulated: true,
            ..Self::wanted(job)?.map_or_else(|| Self::named("sm_90"), Ok)?
        })
    }

    /// The architecture to build a job for on a real card with this compute capability. The job's
    /// own choice counts only if it is the same card, where it may add features as `sm_90a` does.
    pub fn of_card(number: u32, job: &Job) -> Result<Self> {
        let wanted = Self::wanted(job)?.filter(|wanted| wanted.number == number);
        Ok(wanted.unwrap_or(Self { number, suffix: String::new(), is_emulated: false }))
    }

    fn wanted(job: &Job) -> Result<Option<Self>> {
        let mut names =
            Vec::from_iter(job.sources.iter().filter_map(|source| source.architecture.as_deref()));
        names.dedup();
        ensure!(
            names.len() < 2,
            "launches that share buffers run on one card, but they ask for {}",
            names.join(" and ")
        );
        names.pop().map(Self::named).transpose()
    }

    /// The name of its PTX, such as `compute_90`.
    pub(super) fn virtual_name(&self) -> String {
        format!("compute_{}{}", self.number, self.suffix)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.number, self.suffix)
    }
}
