//! Runs a backend that drives a GPU by itself, in a process whose GPU is the emulator.

use crate::backend::{Backend, BuiltIn, LayerCheck, Request, Switch};
use crate::host::unwind;
use crate::report::number::counted;
use std::collections::{BTreeMap, BTreeSet};
use tensor_parity_kernels::run::cuda::emulator;
use tensor_parity_kernels::run::cuda::stand_in::{Event, Session};
use tensor_parity_kernels::{Error, HostTensor, Result};

/// Adds what the emulator has seen to each run of a backend. A fault counts even if the backend has
/// ignored its error.
pub(crate) struct OnStandIn(pub Box<dyn Backend>);

/// What has happened on the emulated card during one run.
#[derive(Default)]
struct Activity {
    launches: usize,
    depends_on_order: bool,
    on_cpu: BTreeSet<String>,
}

fn watched<T>(is_reversed: bool, work: impl FnOnce() -> Result<T>) -> Result<(T, Activity)> {
    let lost = |error| Error::new(format_args!("cannot reach the emulator: {error}"));
    let mut session = Session::inherited().map_err(lost)?;
    session.set_reversed(is_reversed).map_err(lost)?;
    let (result, mut activity) = (unwind::caught("the code under test", work), Activity::default());
    for event in session.events().map_err(lost)? {
        match event {
            Event::Launch(run) => {
                activity.launches += 1;
                activity.depends_on_order |= run.depends_on_order;
            }
            Event::OnCpu(operator) => _ = activity.on_cpu.insert(operator),
            Event::Fault(fault) => return Err(emulator::error(fault)),
        }
    }
    Ok((result?, activity))
}

#[deny(clippy::missing_trait_methods, reason = "a method that is not passed on turns a check off")]
impl Backend for OnStandIn {
    /// A GPU may run threads in any order, so a rerun takes them in reverse.
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        request.remark("emulated");
        let (outputs, activity) = watched(request.is_rerun, || self.0.run(request))?;
        request.remark(counted(activity.launches, "kernel"));
        request.notes.ran_no_kernel = activity.launches == 0;
        request.notes.on_cpu = activity.on_cpu.into_iter().collect();
        if activity.depends_on_order && !request.is_rerun {
            let (reversed, _) = watched(true, || self.0.run(&mut request.again()))?;
            request.notes.other_orders.push(reversed);
        }
        Ok(outputs)
    }

    fn switches(&self) -> Vec<Switch> {
        self.0.switches()
    }

    fn inner_values(&self, request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
        Ok(watched(false, || self.0.inner_values(request))?.0)
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<()> {
        watched(false, || self.0.check_layers(request, check))?;
        Ok(())
    }

    fn built_in(&self) -> Option<BuiltIn> {
        None
    }
}
