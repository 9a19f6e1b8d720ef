//! The first node of a model whose output is wrong, given the engine's own inputs to it.

use super::original::OriginalModel;
use super::parts::{NamedValues, SubgraphJudge, SubgraphTrial};
use super::probe::InstrumentedModel;
use super::{OnnxEngine, advice, bisect, excerpt};
use crate::{Model, tensor};
use std::sync::Mutex;
use tensor_parity::adapter::{LayerCheck, with_progress};
use tensor_parity::{DType, Error, Request};

/// The most elements of inner values that one run shows.
const MAX_SHOWN: usize = 1 << 26;

pub(super) struct LayerSearch<'a> {
    pub parts: &'a SubgraphJudge<'a>,
    pub probe: &'a InstrumentedModel<'a>,

    /// What it is doing, for people who wait.
    pub stage: &'a Mutex<String>,
}

/// A wrong value, with the engine's values that it was judged on.
pub(super) struct WrongLayer<'a> {
    pub value: &'a str,
    pub trial: SubgraphTrial<'a>,
    pub shown: NamedValues<'a>,
}

/// Searches for the wrong layer, if the request's graph is an imported model. The engine is run on
/// copies of its file that have the intermediate values as further outputs.
pub fn check_layers(
    engine: &dyn OnnxEngine,
    request: &mut Request<'_>,
    check: &mut LayerCheck,
) -> Result<(), Error> {
    let Some((original, _)) = OriginalModel::of(request) else { return Ok(()) };
    let stage = Mutex::new("reading the model".to_owned());
    let search = || {
        let inputs = original.inputs(request);
        let model = inputs
            .iter()
            .fold(original.model()?, |model, (name, x)| model.with_input(name, x.clone()));
        let converted = engine.converted().map(Model::load).transpose()?;
        let (parts, probe) = (
            SubgraphJudge::new(&model, &inputs)?,
            InstrumentedModel::new(engine, converted.as_ref().unwrap_or(&model), &inputs)?,
        );
        LayerSearch { parts: &parts, probe: &probe, stage: &stage }.run(check, request)
    };
    with_progress(|| stage.lock().map(|stage| stage.clone()).unwrap_or_default(), search)
}

impl<'a> LayerSearch<'a> {
    pub fn now(&self, what: String) {
        self.stage.lock().iter_mut().for_each(|stage| stage.clone_from(&what));
    }

    fn run(&self, check: &mut LayerCheck, request: &mut Request<'_>) -> Result<(), Error> {
        let visible =
            Vec::from_iter(self.parts.computed.iter().copied().filter(|name| self.probe.has(name)));
        let culprit = self.each(&visible, check, request)?;
        if !check.is_diagnosis() {
            return Ok(());
        }
        if let Some(culprit) = culprit {
            self.describe(&culprit, check, request)?;
        } else if let Some(culprit) = bisect::culprit(self, &visible, check, request)? {
            self.describe(&culprit, check, request)?;
            check.note("layer", "no layer alone is wrong when all inner values are asked for, so the fault is in a fusion, or is slight");
        }
        let has = |dtype| {
            self.probe
                .model
                .graph
                .initializer
                .iter()
                .any(|stored| tensor::dtype(stored.data_type).is_ok_and(|own| own == dtype))
        };
        match check.precision() {
            Some(dtype) => advice::add(self, dtype, check, request)?,
            None => {
                let is_new = |&dtype: &DType| {
                    has(dtype) && self.parts.constants.values().all(|x| x.dtype() != dtype)
                };
                if let Some(dtype) = [DType::F16, DType::BF16].into_iter().find(is_new) {
                    check.note("next", format!("the engine's file has {dtype} weights: if that is meant, add `precision = {dtype}`"));
                }
            }
        }
        Ok(())
    }

    /// Judges every value on those just before it, and gives the first that is wrong.
    fn each(
        &self,
        visible: &[&'a str],
        check: &mut LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<Option<WrongLayer<'a>>, Error> {
        let (mut culprit, mut rest, mut judged) = (None, visible, 0);
        while !rest.is_empty() {
            let sizes = rest.iter().map(|name| self.parts.types[name].1.iter().product::<usize>());
            let fitting = sizes
                .scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)))
                .take_while(|&sum| sum < MAX_SHOWN)
                .count();
            let (window, later) = rest.split_at(fitting);
            let before = self.parts.part(window, |name| visible.contains(&name)).reads;
            self.now("asking the engine for inner values".into());
            let mut shown = self.probe.show(&[window, &before].concat(), self.parts, request)?;
            for value in
                Vec::from_iter(window.iter().copied().filter(|name| shown.contains_key(name)))
            {
                judged += 1;
                self.now(format!("judging layer {judged} of {}", visible.len()));
                let trial = self.parts.trial(&[value], &shown, |_| true, check)?;
                if check.would_blame(trial.ratios[0]) && self.is_misnamed(value, &shown, check)? {
                    shown.remove(value);
                } else if check.record(self.parts.writer(value).label(), trial.ratios[0]) {
                    culprit = Some(WrongLayer::new(value, trial, &shown));
                }
            }
            rest = later;
        }
        Ok(culprit)
    }

    /// Whether an optimiser has given the name to another value. The next one is then wrong too, and right without it.
    fn is_misnamed(
        &self,
        value: &str,
        shown: &NamedValues<'a>,
        check: &LayerCheck,
    ) -> Result<bool, Error> {
        let later = self.parts.computed.iter().copied().skip_while(|name| *name != value).skip(1);
        let reads_it = |name: &&str| {
            self.parts.part(&[name], |name| shown.contains_key(name)).reads.contains(&value)
        };
        let Some(next) = later.filter(|name| shown.contains_key(name)).find(reads_it) else {
            return Ok(false);
        };
        let with_it = self.parts.trial(&[next], shown, |_| true, check)?;
        let without_it = || self.parts.trial(&[next], shown, |name| name != value, check);
        Ok(with_it.ratios[0] > 1.0 && without_it()?.ratios[0] <= 1.0)
    }

    fn describe(
        &self,
        culprit: &WrongLayer<'a>,
        check: &mut LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<(), Error> {
        let WrongLayer { value, trial, shown } = culprit;
        self.now("looking for the cause".into());
        let (node, nodes) = (self.parts.writer(value), self.positions(&trial.part.nodes, request));
        let name = format!("`{}` ({})", node.label(), node.op_type);
        check.blame(name, &nodes, &trial.case, &shown[value])?;
        let others = trial.part.nodes.iter().filter(|other| other.op_type != "Constant");
        let others = others.map(|other| other.label()).filter(|&other| other != node.label());
        if let others @ [_, ..] = &Vec::from_iter(others)[..] {
            check.note("layer", format!("it is judged together with {}", listed(others)));
        }
        match excerpt::attach(self.probe, culprit, request) {
            Ok(()) => check.note(
                "layer",
                "`layer.onnx` is that part alone, and `layer.safetensors` its inputs",
            ),
            Err(error) => check.note("layer", format!("that part could not be saved: {error}")),
        }
        Ok(())
    }

    /// The positions in a request's graph of these nodes' results.
    pub fn positions(
        &self,
        nodes: &[&crate::proto::NodeProto],
        request: &Request<'_>,
    ) -> Vec<usize> {
        let is_written = |name: &str| nodes.iter().any(|node| node.writes().any(|own| own == name));
        let all = request.program().nodes().iter().enumerate();
        all.filter(|(_, node)| node.name().is_some_and(is_written)).map(|(id, _)| id).collect()
    }
}

impl<'a> WrongLayer<'a> {
    pub fn new(value: &'a str, trial: SubgraphTrial<'a>, shown: &NamedValues<'a>) -> Self {
        let names = trial.part.reads.iter().chain([&value]);
        Self {
            value,
            shown: names.filter_map(|&name| Some((name, shown.get(name)?.clone()))).collect(),
            trial,
        }
    }
}

/// The first few names, and the number of the rest.
fn listed(names: &[&str]) -> String {
    let (first, rest) = names.split_at(names.len().min(12));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("`{}`{more}", first.join("`, `"))
}
