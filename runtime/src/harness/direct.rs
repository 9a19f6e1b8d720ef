//! The methods of [`Case`] that judge outputs or a backend without `#[parity_test]`.

use crate::backend::{Backend, BuiltIn, PrecomputedOutputs, Request};
use crate::checks::Trial;
use crate::{Case, Report, Rule, Verdict, diagnose};
use tensor_parity_kernels::{HostTensor, Result};

impl Case {
    /// Judges outputs that were computed elsewhere against the rounding budget.
    pub fn judge(&self, outputs: &[HostTensor]) -> Report {
        self.judge_by(outputs, &Rule::default())
    }

    /// Judges outputs that were computed elsewhere against a [`Rule`].
    pub fn judge_by(&self, outputs: &[HostTensor], rule: &Rule) -> Report {
        self.run_as("result", &PrecomputedOutputs(outputs), rule)
    }

    /// Runs a backend and judges it with all the checks that `#[parity_test]` makes on one case.
    pub fn run(&self, backend: &dyn Backend, rule: &Rule) -> Report {
        self.run_as(backend.built_in().map_or("backend", BuiltIn::name), backend, rule)
    }

    /// Like [`run`](Self::run), but the report calls the backend `name`.
    pub fn run_as(&self, name: &str, backend: &dyn Backend, rule: &Rule) -> Report {
        let trial = self.trial(name, backend, rule);
        let judgement = trial.judge();
        diagnose::report(&trial, &judgement, judgement.coverage(), name)
    }

    /// Runs a backend and returns its outputs without judging them.
    pub fn outputs_of(&self, backend: &dyn Backend) -> Result<Vec<HostTensor>> {
        self.validate()?;
        backend.run(&mut Request::new(self.program(), self.inputs(), false))
    }

    fn trial<'a>(
        &'a self,
        variant: &'a str,
        backend: &'a dyn Backend,
        rule: &'a Rule,
    ) -> Trial<'a> {
        let inputs = self.inputs();
        Trial {
            case: self,
            inputs,
            variant,
            backend,
            rule,
            runs_wgsl: false,
            configuration: 0,
            is_probed: true,
        }
    }
}

/// The verdict that [`Case::run`] would give, without the cost of diagnosing a failure.
pub fn verdict(case: &Case, backend: &dyn Backend, rule: &Rule) -> Verdict {
    case.trial("backend", backend, rule).judge().verdict()
}
