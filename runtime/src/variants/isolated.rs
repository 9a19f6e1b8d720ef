//! A backend whose every run is in a process of its own, between guard pages.

use crate::backend::{Backend, Notes, Request, Switch};
use crate::host::{env, unwind};
use serde_json::{Value, from_value, json};
use std::collections::BTreeMap;
use tensor_parity_kernels::run::fork;
use tensor_parity_kernels::tensor::fenced::Side;
use tensor_parity_kernels::tensor::{dtype, raw};
use tensor_parity_kernels::{Error, HostTensor, Result};

/// The backend is made anew for each run, since threads that it starts would not survive a fork.
pub(crate) struct Isolated<F> {
    pub name: String,
    pub make: F,
}

/// Tensors, each with a number: that of a node, or its place among the outputs.
type Numbered = Vec<(usize, HostTensor)>;

impl<F: Fn() -> Box<dyn Backend>> Isolated<F> {
    fn ask(
        &self,
        request: &mut Request<'_>,
        side: Side,
        work: impl FnOnce(&dyn Backend, &mut Request<'_>) -> Result<Numbered>,
    ) -> Result<Numbered> {
        let reply = fork::run(&self.name, side, env::timeout(), || {
            let inputs = request.inputs().fenced();
            let mut own = Request::new(request.program(), &inputs, request.is_rerun);
            own.off = request.off;
            let result = unwind::caught(&self.name, || work(&*(self.make)(), &mut own));
            encode(&result, &own.notes)
        })?;
        let damaged =
            || Error::memory_fault(format_args!("{} damaged the memory of its process", self.name));
        decode(&reply, &mut request.notes).ok_or_else(damaged)?
    }
}

impl<F: Fn() -> Box<dyn Backend>> Backend for Isolated<F> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let work = |backend: &dyn Backend, request: &mut Request<'_>| {
            // A second run has to meet whatever a first one leaves in the process.
            if request.is_rerun {
                backend.run(request)?;
            }
            Ok(request.run_on(backend)?.into_iter().enumerate().collect())
        };
        let outputs = self.ask(request, Side::End, work)?;
        if !request.is_rerun {
            self.ask(
                &mut Request::new(request.program(), request.inputs(), false),
                Side::Start,
                work,
            )?;
        }
        Ok(outputs.into_iter().map(|(_, output)| output).collect())
    }

    fn switches(&self) -> Vec<Switch> {
        let reply = fork::run(&self.name, Side::End, env::timeout(), || {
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
            Ok(Vec::from_iter(backend.inner_values(request)?))
        };
        Ok(self.ask(request, Side::End, work)?.into_iter().collect())
    }
}

/// A line of JSON, and then the bytes of the tensors and the files that it lists.
fn encode(result: &Result<Numbered>, notes: &Notes) -> Vec<u8> {
    let mut bytes = vec![];
    let mut append = |more: &[u8]| (bytes.extend_from_slice(more), more.len()).1;
    let tensor = |(number, tensor): &(usize, HostTensor)| {
        json!([
            number,
            tensor.dtype().to_string(),
            tensor.shape(),
            append(raw::bytes(&raw::dense(tensor)))
        ])
    };
    let tensors: Value = result.iter().flatten().map(tensor).collect();
    let files: Value =
        notes.files.iter().map(|(name, contents)| json!([name, append(contents)])).collect();
    let error = result.as_ref().err().map(|error| (error.to_string(), error.is_memory_fault()));
    [
        format!(
            "{}\n",
            json!([tensors, files, notes.remarks, notes.groups, notes.ran_wgsl, error])
        )
        .into(),
        bytes,
    ]
    .concat()
}

fn decode(reply: &[u8], notes: &mut Notes) -> Option<Result<Numbered>> {
    let (line, mut bytes) = reply.split_at(reply.iter().position(|&byte| byte == b'\n')? + 1);
    let [tensors, files, remarks, groups, ran_wgsl, error] =
        serde_json::from_slice::<[Value; 6]>(line).ok()?;
    let mut found = vec![];
    for (number, name, shape, len) in
        from_value::<Vec<(usize, String, Vec<usize>, usize)>>(tensors).ok()?
    {
        let dtype = dtype::ALL.into_iter().find(|dtype| dtype.to_string() == name)?;
        found.push((number, raw::from_bytes(bytes.split_off(..len)?, &shape, dtype)));
    }
    for (name, len) in from_value::<Vec<(String, usize)>>(files).ok()? {
        notes.files.push((name, bytes.split_off(..len)?.to_vec()));
    }
    (notes.remarks, notes.groups) = (from_value(remarks).ok()?, from_value(groups).ok()?);
    notes.ran_wgsl = ran_wgsl.as_bool()?;
    Some(match from_value::<Option<(String, bool)>>(error).ok()? {
        Some((message, true)) => Err(Error::memory_fault(message)),
        Some((message, false)) => Err(Error::new(message)),
        None => Ok(found),
    })
}
