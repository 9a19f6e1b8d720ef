//! The state of a layer-by-layer check of a model. Its public methods are in `adapter/layers.rs`.

use super::{Backend, Request};
use crate::config::Criteria;
use crate::host::unwind;
use crate::report::layers::{LayerFindings, LayerRow};
use tensor_parity_kernels::Result;

/// Judges the layers of a model one at a time, for [`Backend::check_layers`].
///
/// In a deep model, rounding errors pile up and hide a slight fault in one layer. A backend that
/// can expose its intermediate values avoids that: it builds a small [`Case`] for each layer, whose
/// inputs are the engine's own inputs to that layer, and measures the engine's output against it.
///
/// The check runs when an output is outside its budget, to explain the failure. For a graph that is
/// [marked as a model](crate::adapter::mark_model), it also runs when the result is inconclusive,
/// or passes with over 3 times the error of the eager reference. It then decides the test.
///
/// ```
/// use tensor_parity::adapter::{self, LayerCheck};
/// use tensor_parity::prelude::*;
///
/// /// Each layer's name and formula.
/// const LAYERS: [(&str, fn(Expr) -> Expr); 2] = [("act", Expr::tanh), ("square", Expr::sqr)];
///
/// struct Engine;
///
/// impl Engine {
///     /// The input, and then the output of each layer. The second layer has a fault.
///     fn values(x: &HostTensor) -> [HostTensor; 3] {
///         let act: Vec<f32> = x.to_f32_vec().iter().map(|x| x.tanh()).collect();
///         let square = act.iter().map(|x| x * x * 1.01).collect();
///         [x.to_f32_vec(), act, square].map(|values| HostTensor::from_vec(values, x.shape()))
///     }
/// }
///
/// impl Backend for Engine {
///     fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
///         Ok(Self::values(&request.inputs()["x"])[2..].to_vec())
///     }
///
///     fn check_layers(&self, request: &mut Request, check: &mut LayerCheck) -> Result<(), Error> {
///         let (values, mut wrong) = (Self::values(&request.inputs()["x"]), None);
///         for (at, (name, formula)) in LAYERS.into_iter().enumerate() {
///             let x = values[at].clone();
///             let layer = adapter::trace(|g| Ok(vec![formula(g.input("x", x))]))?;
///             let ratio = check.measure(&layer, &values[at + 1..][..1])?[0];
///             if check.record(name, ratio) {
///                 wrong = Some((at, name, layer));
///             }
///         }
///         // Node 0 of the test's graph is the input, so layer `at` is node `at + 1`.
///         let Some((at, name, layer)) = wrong else { return Ok(()) };
///         check.blame(name, &[at + 1], &layer, &values[at + 1])
///     }
/// }
///
/// let case = Case::new(DType::F32, |g| g.randn("x", [64]).tanh().sqr());
/// let report = case.run(&Engine, &rule!());
/// assert!(report.causes().any(|cause| cause.kind == "layer" && cause.nodes == [2]));
/// ```
///
/// [`Backend::check_layers`]: crate::Backend::check_layers
/// [`Case`]: crate::Case
pub struct LayerCheck {
    /// The settings for judging the whole model by its rounding budget. They apply to each layer
    /// too.
    pub(crate) criteria: Criteria,
    /// True if the test has already failed, and the layers are checked to explain why. False if
    /// their result decides whether the test passes.
    pub(crate) is_diagnosis: bool,
    pub(crate) found: LayerFindings,
}

impl LayerCheck {
    /// Has the backend check its layers. An error after a wrong layer does not undo that finding.
    pub(crate) fn run(&mut self, backend: &dyn Backend, request: &mut Request<'_>) -> Result<()> {
        match unwind::caught("it", || backend.check_layers(request, self)) {
            Err(error) if self.found.culprit.is_some() => {
                let text = format!("the search of the layers stopped: {error}");
                self.found.rows.push(LayerRow { label: "next".into(), text, cause: None });
                Ok(())
            }
            result => result,
        }
    }
}
