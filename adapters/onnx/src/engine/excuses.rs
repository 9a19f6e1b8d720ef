//! Reasons why a value may look wrong although the engine computes its node correctly.

use super::excerpt::LayerModel;
use super::layers::LayerSearch;
use super::parts::{NamedValues, SubgraphTrial};
use super::{ModelRun, coerced, temp_folder};
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{Error, Request};

/// The most nodes before a value that are taken to be fused with it. A layer norm has eight.
const MAX_FUSED: usize = 12;

impl<'a> LayerSearch<'a> {
    /// True if an optimiser seems to have reused the name `value` for a different value. The next
    /// value then fails when it is judged on `value`, but passes when judged on earlier values.
    pub fn is_misnamed(
        &self,
        value: &str,
        observed: &NamedValues<'a>,
        check: &LayerCheck,
    ) -> Result<bool, Error> {
        let is_observed = |name: &str| observed.contains_key(name);
        let later = self.judge.computed.iter().copied().skip_while(|name| *name != value).skip(1);
        let reads_it = |name: &&str| self.judge.part(&[name], is_observed).reads.contains(&value);
        let Some(next) = later.filter(|name| is_observed(name)).find(reads_it) else {
            return Ok(false);
        };
        let with_it = self.judge.trial(&[next], observed, |_| true, check)?;
        let without_it = || self.judge.trial(&[next], observed, |name| name != value, check);
        Ok(with_it.ratios[0] > 1.0 && without_it()?.ratios[0] <= 1.0)
    }

    /// Judges `value` together with the nodes before it, if the engine seems to have fused those
    /// and to have computed their results a second time, just to return them. OpenVINO does that.
    /// The node then never read the inputs that `alone` judged it on.
    ///
    /// That is assumed only if the value is right as the end of a short chain of nodes, and if the
    /// engine also gets the node right when it runs nothing else. So no fault in the node is excused.
    pub fn as_fused(
        &self,
        value: &'a str,
        alone: &SubgraphTrial<'a>,
        observed: &NamedValues<'a>,
        check: &LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<Option<SubgraphTrial<'a>>, Error> {
        let (mut skipped, mut reads) = (vec![], alone.part.reads.clone());
        while skipped.len() < MAX_FUSED {
            let computed = reads.into_iter().filter(|name| observed.contains_key(name));
            let position = |name: &&str| self.judge.sorted.writers.get(name).copied();
            let Some(latest) = computed.max_by_key(position) else { break };
            skipped.push(latest);
            let chain = self.judge.trial(&[value], observed, |x| !skipped.contains(&x), check)?;
            if chain.ratios[0] <= 1.0 {
                let is_right = self.is_right_alone(value, alone, observed, check, request);
                return Ok(is_right.unwrap_or(false).then_some(chain));
            }
            reads = chain.part.reads;
        }
        Ok(None)
    }

    /// Runs only the node of `value` on the engine, and returns true if its result is within budget.
    fn is_right_alone(
        &self,
        value: &str,
        alone: &SubgraphTrial<'a>,
        observed: &NamedValues<'a>,
        check: &LayerCheck,
        request: &mut Request<'_>,
    ) -> Result<bool, Error> {
        let (layer, temp) = (LayerModel::new(self.probe, value, observed)?, temp_folder()?);
        let (folder, model) = (temp.path(), &temp.path().join("layer.onnx"));
        std::fs::write(model, &layer.bytes).map_err(Error::new)?;
        let run = ModelRun { model, inputs: &layer.inputs, outputs: &[value], folder };
        let results = self.probe.engine.execute(&run, request)?;
        let results = Vec::from_iter(results.iter().map(|x| coerced(x, observed[value].dtype())));
        Ok(check.measure(&alone.case, &results)?[0] <= 1.0)
    }
}
