//! A backend whose every run is in a process of its own, between guard pages.

use super::reply::{self, Answer};
use crate::backend::{Backend, BuiltIn, Judge, Request, Switch};
use crate::host::{env, unwind};
use crate::report::layers::Layers;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensor_parity_kernels::run::fork;
use tensor_parity_kernels::tensor::fenced::GuardedEnd;
use tensor_parity_kernels::{Error, HostTensor, Result};

/// The backend is made anew for each run, since threads that it starts would not survive a fork.
pub(crate) struct Isolated<F> {
    pub name: String,
    pub make: F,
}

impl<F: Fn() -> Box<dyn Backend>> Isolated<F> {
    fn ask(
        &self,
        request: &mut Request<'_>,
        side: GuardedEnd,
        work: impl FnOnce(&dyn Backend, &mut Request<'_>) -> Result<Answer>,
    ) -> Result<Answer> {
        let reply = fork::run(&self.name, side, env::timeout(), || {
            let inputs = request.inputs().fenced();
            let mut own = Request::new(request.program(), &inputs, request.is_rerun);
            own.off = request.off;
            let result = unwind::caught(&self.name, || work(&*(self.make)(), &mut own));
            reply::encode(&result, &own.notes)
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
            // A second run has to meet whatever a first one leaves in the process.
            if request.is_rerun {
                backend.run(request)?;
            }
            let tensors = request.run_on(backend)?.into_iter().enumerate().collect();
            Ok(Answer { tensors, layers: None })
        };
        let outputs = self.ask(request, GuardedEnd::End, work)?;
        if !request.is_rerun {
            self.ask(
                &mut Request::new(request.program(), request.inputs(), false),
                GuardedEnd::Start,
                work,
            )?;
        }
        Ok(outputs.tensors.into_values().collect())
    }

    fn switches(&self) -> Vec<Switch> {
        let reply = fork::run(&self.name, GuardedEnd::End, env::timeout(), || {
            let switches = (self.make)()
                .switches()
                .into_iter()
                .map(|switch| json!([switch.name, switch.rank]));
            Value::from_iter(switches).to_string().into()
        });
        let switches: Vec<(String, usize)> =
            serde_json::from_slice(&reply.unwrap_or_default()).unwrap_or_default();
        switches.into_iter().map(|(name, rank)| Switch { name, rank }).collect()
    }

    fn inner_values(&self, request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
        let work = |backend: &dyn Backend, request: &mut Request<'_>| {
            Ok(Answer { tensors: backend.inner_values(request)?, layers: None })
        };
        Ok(self.ask(request, GuardedEnd::End, work)?.tensors)
    }

    fn layers(&self, request: &mut Request<'_>, judge: &Judge) -> Result<Option<Layers>> {
        let work = |backend: &dyn Backend, request: &mut Request<'_>| {
            Ok(Answer { tensors: BTreeMap::new(), layers: backend.layers(request, judge)? })
        };
        Ok(self.ask(request, GuardedEnd::End, work)?.layers)
    }

    /// Whatever runs in isolation is judged as a user's own code, which gets every check.
    fn built_in(&self) -> Option<BuiltIn> {
        None
    }
}
