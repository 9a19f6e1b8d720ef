//! Implements the `isolate` option: each run of a backend happens in a forked process, with its
//! buffers between guard pages.

use super::reply::{self, Answer};
use crate::backend::{Backend, BuiltIn, LayerCheck, Request, RunNotes, Switch};
use crate::host::{env, unwind};
use std::collections::BTreeMap;
use tensor_parity_kernels::run::fork;
use tensor_parity_kernels::tensor::fenced::GuardedEnd;
use tensor_parity_kernels::{Error, HostTensor, Result};

/// A wrapper that runs a backend in a forked process. `make` creates the backend anew in each
/// child, since threads that the backend starts would not survive a fork.
pub(crate) struct Isolated<F> {
    pub name: String,
    pub make: F,
}

impl<F: Fn() -> Box<dyn Backend>> Isolated<F> {
    /// Calls `work` in a forked process, with a guard page touching the end `side` of each buffer.
    /// The remarks and files that the child adds for the report are copied to `request`.
    fn in_child(
        &self,
        request: &mut Request<'_>,
        side: GuardedEnd,
        work: impl FnOnce(&dyn Backend, &mut Request<'_>) -> Result<Answer>,
    ) -> Result<Answer> {
        let reply = fork::run(&self.name, side, env::timeout(), || {
            let inputs = request.inputs().fenced();
            let mut forked = Request::new(request.program(), &inputs, request.is_rerun);
            (forked.off, forked.configuration) = (request.off, request.configuration);
            let result = unwind::caught(&self.name, || work(&*(self.make)(), &mut forked));
            reply::encode(result, forked.notes)
        })?;
        let damaged =
            || Error::memory_fault(format_args!("{} damaged the memory of its process", self.name));
        reply::decode(&reply, &mut request.notes).ok_or_else(damaged)?
    }
}

#[deny(clippy::missing_trait_methods, reason = "a method that is not passed on turns a check off")]
impl<F: Fn() -> Box<dyn Backend>> Backend for Isolated<F> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let work = |backend: &dyn Backend, request: &mut Request<'_>| {
            // Each child process starts afresh, but a rerun has to see any state that a first run
            // leaves behind. So the first run is repeated here.
            if request.is_rerun {
                backend.run(request)?;
            }
            let tensors =
                request.run_on(backend)?.into_iter().map(Into::into).enumerate().collect();
            Ok(Answer { tensors, ..Answer::default() })
        };
        let outputs = self.in_child(request, GuardedEnd::End, work)?;
        // Only one end of a buffer can touch a guard page, so a second run checks the other.
        if !request.is_rerun {
            self.in_child(&mut request.again(), GuardedEnd::Start, work)?;
        }
        Ok(outputs.tensors.into_values().map(Into::into).collect())
    }

    fn switches(&self) -> Vec<Switch> {
        let reply = fork::run(&self.name, GuardedEnd::End, env::timeout(), || {
            let switches = (self.make)().switches().into_iter();
            let switches = switches.map(|Switch { name, rank }| (name, rank)).collect();
            reply::encode(Ok(Answer { switches, ..Answer::default() }), RunNotes::default())
        });
        let answer = reply::decode(&reply.unwrap_or_default(), &mut RunNotes::default());
        let switches = answer.and_then(Result::ok).unwrap_or_default().switches;
        switches.into_iter().map(|(name, rank)| Switch { name, rank }).collect()
    }

    fn inner_values(&self, request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
        let answer = self.in_child(request, GuardedEnd::End, |backend, request| {
            let tensors = backend.inner_values(request)?.into_iter().map(|(id, x)| (id, x.into()));
            Ok(Answer { tensors: tensors.collect(), ..Answer::default() })
        })?;
        Ok(answer.tensors.into_iter().map(|(id, x)| (id, x.into())).collect())
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<()> {
        let answer = self.in_child(request, GuardedEnd::End, |backend, request| {
            check.run(backend, request)?;
            Ok(Answer { layers: check.found.clone(), ..Answer::default() })
        })?;
        check.found = answer.layers;
        Ok(())
    }

    /// An isolated backend is always treated as a user's own code, which gets every check.
    fn built_in(&self) -> Option<BuiltIn> {
        None
    }
}
