//! The first node of a model whose output is wrong, given the engine's own inputs to it.

use super::original::OriginalModel;
use super::parts::{NamedValues, SubgraphJudge, SubgraphTrial};
use super::probe::InstrumentedModel;
use super::{OnnxEngine, advice, bisect, excerpt};
use crate::{Model, tensor};
use std::sync::Mutex;
use tensor_parity::__private::{Judge, Layers, during};
use tensor_parity::{DType, Error, Request};

/// The most elements of inner values that one run shows.
const MAX_SHOWN: usize = 1 << 26;
/// The most nodes that a row lists.
const LISTED: usize = 12;

pub(super) struct LayerSearch<'a> {
    pub parts: &'a SubgraphJudge<'a>,
    pub probe: &'a InstrumentedModel<'a>,
    pub judge: &'a Judge,
    /// What it is doing, for people who wait.
    pub stage: &'a Mutex<String>,
}

/// A wrong value, with the engine's values that it was judged on.
pub(super) struct WrongLayer<'a> {
    pub value: &'a str,
    pub trial: SubgraphTrial<'a>,
    pub shown: NamedValues<'a>,
}

/// What the layers show, if a request's graph is a model.
pub fn layers(
    engine: &dyn OnnxEngine,
    request: &mut Request<'_>,
    judge: &Judge,
) -> Result<Option<Layers>, Error> {
    let Some((original, _)) = OriginalModel::of(request) else { return Ok(None) };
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
        LayerSearch { parts: &parts, probe: &probe, judge, stage: &stage }.run(request)
    };
    during(|| stage.lock().map(|stage| stage.clone()).unwrap_or_default(), search).map(Some)
}

/// Names, as many as a row has room for.
pub(super) fn listed(names: &[&str]) -> String {
    let first =
        Vec::from_iter(names.iter().take(LISTED).map(|name| format!("`{name}`"))).join(", ");
    if names.len() > LISTED { format!("{first} and {} more", names.len() - LISTED) } else { first }
}

impl<'a> LayerSearch<'a> {
    pub fn now(&self, what: String) {
        self.stage.lock().iter_mut().for_each(|stage| stage.clone_from(&what));
    }

    fn run(&self, request: &mut Request<'_>) -> Result<Layers, Error> {
        let mut layers = Layers::default();
        let visible =
            Vec::from_iter(self.parts.computed.iter().copied().filter(|name| self.probe.has(name)));
        let (mut culprit, mut is_hidden) = (self.each(&visible, &mut layers, request)?, false);
        layers.has_culprit = culprit.is_some();
        if self.judge.is_check {
            return Ok(layers);
        }
        if culprit.is_none() {
            (culprit, is_hidden) = (bisect::culprit(self, &visible, request)?, true);
        }
        match culprit {
            Some(culprit) => self.describe(&culprit, is_hidden, &mut layers, request)?,
            None => layers.say(
                "layer",
                format!(
                    "none of the {} that the engine shows is beyond its budget",
                    layers.shares.len()
                ),
            ),
        }
        let has = |dtype| {
            self.probe
                .model
                .graph
                .initializer
                .iter()
                .any(|stored| tensor::dtype(stored.data_type).is_ok_and(|own| own == dtype))
        };
        match self.judge.precision() {
            Some(dtype) => advice::add(self, dtype, &mut layers, request)?,
            None => {
                let is_new = |&dtype: &DType| {
                    has(dtype) && self.parts.constants.values().all(|x| x.dtype() != dtype)
                };
                if let Some(dtype) = [DType::F16, DType::BF16].into_iter().find(is_new) {
                    layers.say("next", format!("the engine's file has {dtype} weights: if that is meant, add `precision = {dtype}`"));
                }
            }
        }
        Ok(layers)
    }

    /// Judges every value on those just before it, and gives the first that is wrong.
    fn each(
        &self,
        visible: &[&'a str],
        layers: &mut Layers,
        request: &mut Request<'_>,
    ) -> Result<Option<WrongLayer<'a>>, Error> {
        let (mut culprit, mut rest) = (None, visible);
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
                self.now(format!("judging layer {} of {}", layers.shares.len() + 1, visible.len()));
                let trial = self.parts.trial(&[value], &shown, |_| true, self.judge)?;
                let named = culprit.as_ref().map(|named: &WrongLayer<'_>| named.trial.shares[0]);
                let is_first = self.judge.is_culprit(trial.shares[0], named);
                if is_first && self.is_misnamed(value, &shown)? {
                    shown.remove(value);
                    continue;
                }
                layers.shares.push((self.parts.writer(value).label().to_owned(), trial.shares[0]));
                culprit = is_first.then(|| WrongLayer::new(value, trial, &shown)).or(culprit);
            }
            rest = later;
        }
        Ok(culprit)
    }

    /// Whether an optimiser has given the name to another value. The next one is then wrong too, and right without it.
    fn is_misnamed(&self, value: &str, shown: &NamedValues<'a>) -> Result<bool, Error> {
        let later = self.parts.computed.iter().copied().skip_while(|name| *name != value).skip(1);
        let reads_it = |name: &&str| {
            self.parts.part(&[name], |name| shown.contains_key(name)).reads.contains(&value)
        };
        let Some(next) = later.filter(|name| shown.contains_key(name)).find(reads_it) else {
            return Ok(false);
        };
        let share = |is_trusted: bool| {
            Ok::<_, Error>(
                self.parts
                    .trial(&[next], shown, |name| is_trusted || name != value, self.judge)?
                    .shares[0],
            )
        };
        Ok(share(true)? > 1.0 && share(false)? <= 1.0)
    }

    fn describe(
        &self,
        culprit: &WrongLayer<'a>,
        is_hidden: bool,
        layers: &mut Layers,
        request: &Request<'_>,
    ) -> Result<(), Error> {
        let WrongLayer { value, trial, .. } = culprit;
        self.now("looking for the cause".into());
        let (node, nodes) = (self.parts.writer(value), self.positions(&trial.part.nodes, request));
        let mut text = format!(
            "`{}` ({}) {}, given the engine's own inputs to it",
            node.label(),
            node.op_type,
            Judge::words(trial.shares[0])
        );
        let others = trial
            .part
            .nodes
            .iter()
            .filter(|other| other.label() != node.label() && other.op_type != "Constant");
        let others = Vec::from_iter(others.map(|other| other.label()));
        if !others.is_empty() {
            text += &format!(". It is judged together with {}", listed(&others));
        }
        if is_hidden {
            text += ". No layer alone is wrong when all inner values are asked for, so the fault is in a fusion, or is slight";
        }
        let wrong =
            layers.shares.iter().filter(|(name, share)| *share > 1.0 && name != node.label());
        let wrong = Vec::from_iter(wrong.map(|(name, _)| &**name));
        let also =
            (!wrong.is_empty()).then(|| format!("also beyond their budgets: {}", listed(&wrong)));
        layers.blame("layer", "layer", &nodes, text);
        also.into_iter().for_each(|also| layers.say("", also));
        match excerpt::files(self.probe, culprit) {
            Ok(files) => {
                layers.files.extend(files);
                layers
                    .say("", "`layer.onnx` is that part alone, and `layer.safetensors` its inputs");
            }
            Err(error) => layers.say("", format!("that part could not be saved: {error}")),
        }
        self.judge.explain(&trial.case, &trial.results[0], &nodes, layers)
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
