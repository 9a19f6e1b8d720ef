//! Runs the user's PyTorch code on a graph's inputs.

use super::Function;
use super::import::Traced;
use super::operations::dtype_name;
use crate::package::unwritable;
use crate::torch::switches;
use crate::worker::Ran;
use serde::Deserialize;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};
use tempfile::TempDir;
use tensor_parity::{Backend, DType, Error, HostTensor, Request, Switch, adapter};

#[derive(Deserialize)]
struct Reply {
    #[serde(flatten)]
    ran: Ran,
    /// The number of results.
    count: usize,
    /// The labels of the intermediate results.
    inner: Vec<String>,
    /// The names of the inputs that the code has changed.
    changed: Vec<String>,
}

impl Backend for Function {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let (reply, folder) = self.call(request, false)?;
        reply.ran.tell(request);
        let expected = Traced::names(request.inputs(), |traced| &traced.changed);
        if let Some(name) = reply.changed.iter().find(|name| !expected.contains(&name.as_str())) {
            return Err(Error::memory_fault(format!("the input `{name}` was changed in place")));
        }
        let returned = Traced::names(request.inputs(), |traced| &traced.returned);
        for name in expected {
            if !returned.contains(&name) || reply.changed.iter().any(|other| other == name) {
                request.set_final_input(name, result(&folder, &format!("input.{name}"))?);
            }
        }
        (0..reply.count).map(|at| result(&folder, &format!("result.{at}"))).collect()
    }

    fn switches(&self) -> Vec<Switch> {
        if self.is_compiled { switches::all() } else { vec![] }
    }

    /// The results of single operations can only be matched if the reference is the same code.
    /// Otherwise those of submodules are.
    fn inner_values(
        &self,
        request: &mut Request<'_>,
    ) -> Result<BTreeMap<usize, HostTensor>, Error> {
        let [traced] = Vec::from_iter(adapter::notes::<Traced>(request.inputs()))[..] else {
            return Ok(BTreeMap::new());
        };
        let is_of_module =
            |label: &str| label.split_once(':').is_none_or(|(_, op)| op.starts_with("input"));
        let is_same_code = traced.origin == self.origin();
        let (reply, folder) = self.call(request, true)?;
        let nodes = request.program().nodes();
        let named = nodes.iter().enumerate().filter_map(|(id, node)| Some((node.name()?, id)));
        let (ids, mut values) = (HashMap::<_, _>::from_iter(named), BTreeMap::new());
        for (label, name) in
            traced.labels.iter().filter(|(label, _)| is_same_code || is_of_module(label))
        {
            let Some(&id) = ids.get(&**name).filter(|_| reply.inner.contains(label)) else {
                continue;
            };
            let value = result(&folder, &format!("inner.{label}"))?;
            if value.shape() == nodes[id].shape() {
                values.insert(id, value);
            }
        }
        Ok(values)
    }
}

impl Function {
    fn call(&self, request: &Request<'_>, shows_inner: bool) -> Result<(Reply, TempDir), Error> {
        let (folder, inputs) = (tempfile::tempdir().map_err(unwritable)?, request.inputs());
        let constants = Traced::names(inputs, |traced| &traced.constants);
        let given = Vec::from_iter(inputs.iter().filter(|(name, _)| !constants.contains(name)));
        HostTensor::save_named(folder.path().join("inputs.safetensors"), given.iter().copied())?;
        let changed = Traced::names(inputs, |traced| &traced.changed);
        // PyTorch refuses to write to a broadcast tensor.
        let layouts = given.iter().map(|&(name, x)| {
            match changed.contains(&name) && x.strides().contains(&0) {
                true => json!([name, adapter::dense(x).strides(), 0]),
                false => json!([name, x.strides(), x.offset()]),
            }
        });
        let paths = adapter::notes::<Traced>(inputs).flat_map(|traced| &traced.paths);
        let dtype = given.iter().map(|(_, x)| x.dtype()).find(|x| x.is_float() && x.size() > 1);
        let message = json!({
            "inputs": Vec::from_iter(layouts),
            "weights": Traced::names(inputs, |traced| &traced.weights),
            "changed": changed,
            "paths": Vec::from_iter(paths),
            "configuration": request.configuration(),
            "dtype": dtype_name(dtype.unwrap_or(DType::F32)),
            "device": self.device,
            "is_compiled": self.is_compiled,
            "off": switches::off(request),
            "shows_inner": shows_inner,
        });
        let reply = self.ask("run", message, folder.path())?;
        Ok((serde_json::from_value(reply).map_err(Error::new)?, folder))
    }
}

fn result(folder: &TempDir, name: &str) -> Result<HostTensor, Error> {
    HostTensor::load_named(folder.path().join("results.safetensors"), name)
}
