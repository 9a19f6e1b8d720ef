//! Finds the first node of a model whose output is wrong.
//!
//! The engine is asked for the model's intermediate values (`probe`), and each node is judged on
//! the engine's own inputs to it (`parts`), so that errors do not accumulate. Values that the
//! engine has returned are called *observed*.

use super::original::OriginalModel;
use super::parts::{NamedValues, SubgraphJudge, SubgraphTrial};
use super::probe::InstrumentedModel;
use super::{OnnxEngine, advice, bisect, excerpt};
use crate::proto::NodeProto;
use crate::{Model, tensor};
use std::sync::Mutex;
use tensor_parity::adapter::{LayerCheck, with_progress};
use tensor_parity::{DType, Error, Request};

/// Limits the memory of one run of the engine: no further intermediate value is requested once
/// those before it have this many elements in all.
const MAX_OBSERVED: usize = 1 << 26;

/// The most layers that a report lists by name. Beyond this many wrong ones, no more effort is spent
/// on looking for excuses.
const MAX_LISTED: usize = 12;

pub(super) struct LayerSearch<'a> {
    pub judge: &'a SubgraphJudge<'a>,
    pub probe: &'a InstrumentedModel<'a>,
    /// The current step, for progress messages.
    stage: &'a Mutex<String>,
}

/// A value that the engine computed wrongly.
pub(super) struct WrongLayer<'a> {
    pub value: &'a str,
    pub trial: SubgraphTrial<'a>,
    /// The engine's results for the value and for the inputs of its subgraph.
    pub observed: NamedValues<'a>,
}

/// Searches for the node that the engine computes wrongly, if the request's graph is an imported
/// model. The engine is run on copies of its file that have the intermediate values as further
/// outputs.
pub fn check_layers(
    engine: &dyn OnnxEngine,
    request: &mut Request<'_>,
    check: &mut LayerCheck,
) -> Result<(), Error> {
    let Some((original, _)) = OriginalModel::find(request) else { return Ok(()) };
    let stage = Mutex::new("reading the model".to_owned());
    let search = || {
        let inputs = original.inputs(request);
        let model = Model { constants: inputs.clone(), ..original.model()? };
        let converted = engine.converted().map(Model::load).transpose()?;
        let judge = &SubgraphJudge::new(&model, &inputs)?;
        let probe = &InstrumentedModel::new(engine, converted.as_ref().unwrap_or(&model), &inputs)?;
        LayerSearch { judge, probe, stage: &stage }.run(check, request)
    };
    with_progress(|| stage.lock().map(|stage| stage.clone()).unwrap_or_default(), search)
}

impl<'a> LayerSearch<'a> {
    pub fn set_stage(&self, text: String) {
        self.stage.lock().iter_mut().for_each(|stage| stage.clone_from(&text));
    }

    fn run(&self, check: &mut LayerCheck, request: &mut Request<'_>) -> Result<(), Error> {
        let computed = self.judge.computed.iter().copied();
        let visible = Vec::from_iter(computed.filter(|name| self.probe.has(name)));
        let culprit = self.judge_each(&visible, check, request)?;
        if !check.is_diagnosis() {
            return Ok(());
        }
        if let Some(culprit) = culprit {
            self.describe(&culprit, check, request)?;
        } else if let Some(culprit) = bisect::culprit(self, &visible, check, request)? {
            self.describe(&culprit, check, request)?;
            check.note("layer", "no layer alone is wrong when all inner values are asked for, so the fault is in a fusion, or is slight");
        }
        if let Some(dtype) = check.precision() {
            return advice::add(self, dtype, check, request);
        }
        let weights = &self.probe.model.graph.initializer;
        let only_engine_has = |&dtype: &DType| {
            weights.iter().any(|stored| tensor::dtype(stored.data_type).ok() == Some(dtype))
                && self.judge.constants.values().all(|x| x.dtype() != dtype)
        };
        if let Some(dtype) = [DType::F16, DType::BF16].into_iter().find(only_engine_has) {
            check.note("next", format!("the engine's file has {dtype} weights: if that is meant, add `precision = {dtype}`"));
        }
        Ok(())
    }

    /// Judges each of the `visible` values on its own, with the engine's results for the nearest
    /// earlier values as its inputs, and returns the one to blame for the failure. `visible` lists,
    /// in topological order, the values that both the original model and the engine's file have.
    fn judge_each(
        &self,
        visible: &[&'a str],
        check: &mut LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<Option<WrongLayer<'a>>, Error> {
        let (mut culprit, mut rest, mut judged, mut wrong) = (None, visible, 0, 0);
        while !rest.is_empty() {
            let sizes = rest.iter().map(|name| self.judge.types[name].1.iter().product::<usize>());
            let starts = sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)));
            let (window, later) = rest.split_at(starts.take_while(|&at| at < MAX_OBSERVED).count());
            let before = self.judge.part(window, |name| visible.contains(&name)).reads;
            self.set_stage("asking the engine for inner values".into());
            let mut observed =
                self.probe.observe(&[window, &before].concat(), self.judge, request)?;
            let returned = window.iter().copied().filter(|name| observed.contains_key(name));
            for value in Vec::from_iter(returned) {
                judged += 1;
                self.set_stage(format!("judging layer {judged} of {}", visible.len()));
                let mut trial = self.judge.trial(&[value], &observed, |_| true, check)?;
                if trial.ratios[0] > 1.0 && wrong < MAX_LISTED {
                    trial =
                        self.as_fused(value, &trial, &observed, check, request)?.unwrap_or(trial);
                }
                let ratio = trial.ratios[0];
                wrong += usize::from(ratio > 1.0);
                if check.would_blame(ratio) && self.is_misnamed(value, &observed, check)? {
                    observed.remove(value);
                } else if check.record(self.judge.writer(value).label(), ratio) {
                    culprit = Some(WrongLayer::new(value, trial, &observed));
                }
            }
            rest = later;
        }
        Ok(culprit)
    }

    /// Names the wrong layer in the report, and saves it as a model of its own.
    fn describe(
        &self,
        culprit: &WrongLayer<'a>,
        check: &mut LayerCheck,
        request: &Request<'_>,
    ) -> Result<(), Error> {
        let WrongLayer { value, trial, observed } = culprit;
        self.set_stage("looking for the cause".into());
        let (node, nodes) = (self.judge.writer(value), self.positions(&trial.part.nodes, request));
        let name = format!("`{}` ({})", node.label(), node.op_type);
        check.blame(name, &nodes, &trial.case, &observed[value])?;
        let others = trial.part.nodes.iter().filter(|other| other.op_type != "Constant");
        let others = others.map(|other| other.label()).filter(|&other| other != node.label());
        if let others @ [_, ..] = &Vec::from_iter(others)[..] {
            check.note("layer", format!("it is judged together with {}", listed(others)));
        }
        let saved = match excerpt::attach(self.probe, culprit, check) {
            Ok(()) => "`layer.onnx` is that part alone, and `layer.safetensors` its inputs".into(),
            Err(error) => format!("that part could not be saved: {error}"),
        };
        check.note("layer", saved);
        Ok(())
    }

    /// The indices of the nodes in the request's graph that hold the results of these ONNX nodes.
    pub fn positions(&self, nodes: &[&NodeProto], request: &Request<'_>) -> Vec<usize> {
        let is_written = |name: &str| nodes.iter().any(|node| node.writes().any(|out| out == name));
        let all = request.program().nodes().iter().enumerate();
        all.filter(|(_, node)| node.name().is_some_and(is_written)).map(|(id, _)| id).collect()
    }
}

impl<'a> WrongLayer<'a> {
    pub fn new(value: &'a str, trial: SubgraphTrial<'a>, observed: &NamedValues<'a>) -> Self {
        let names = trial.part.reads.iter().chain([&value]);
        let observed = names.filter_map(|&name| Some((name, observed.get(name)?.clone())));
        Self { value, observed: observed.collect(), trial }
    }
}

/// Lists the first few names for a message, and counts the rest.
fn listed(names: &[&str]) -> String {
    let (first, rest) = names.split_at(names.len().min(MAX_LISTED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("`{}`{more}", first.join("`, `"))
}
