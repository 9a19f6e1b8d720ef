//! Splits a kernel's body into stages, each with one pass over the line (the slice along the
//! reduction axis). A reduction's result exists only after a whole pass, so the values that read it
//! belong to a later stage.

use crate::compile::ir::{IrInstruction, IrValue, KernelBody};
use crate::primitives::index::LoopVar;

/// One pass over the reduction axis, and the work that precedes it. Each list holds indices into
/// the body's values or stores, in the order in which to emit them.
#[derive(Default)]
pub(super) struct ReductionStage {
    /// Values that are constant along the reduction axis, and so are computed before the loop.
    pub before: Vec<usize>,
    /// Stores that are constant along the reduction axis, and so happen before the loop.
    pub stores_before: Vec<usize>,
    /// Values that an earlier pass computed and kept in an array, and that this pass reloads.
    pub restored: Vec<usize>,
    /// Values that are computed inside the loop.
    pub inside: Vec<usize>,
    pub stores_inside: Vec<usize>,
    /// The reductions that this pass accumulates.
    pub reductions: Vec<usize>,
}

/// Splits `body` into stages, each with one pass over the reduction axis. `line` is the loop
/// variable of that axis, if there is one. A value that several passes need is kept from the first
/// if `keeps` is true of it, and otherwise recomputed in each.
pub(super) fn stages(
    body: &KernelBody,
    line: Option<LoopVar>,
    keeps: &dyn Fn(&IrValue) -> bool,
) -> Vec<ReductionStage> {
    let mut analysis = StageAnalysis { body, line, known: vec![None; body.values.len()] };
    let stores: Vec<ValueStage> = (body.stores.iter())
        .map(|(to, value)| {
            let found = analysis.stage_of(*value);
            ValueStage { varies: found.varies || line.is_some_and(|line| to.uses(line)), ..found }
        })
        .collect();
    let count = stores.iter().map(|found| found.stage + 1).max().unwrap_or(0);
    let computed_in = vec![None; body.values.len()];
    let mut order = EmissionOrder { analysis, keeps, computed_in, stages: vec![] };
    for number in 0..count {
        order.stages.push(ReductionStage::default());
        for (at, found) in stores.iter().enumerate().filter(|(_, found)| found.stage == number) {
            order.require(body.stores[at].1);
            let stage = order.current();
            if found.varies { &mut stage.stores_inside } else { &mut stage.stores_before }.push(at);
        }
        for (id, value) in body.values.iter().enumerate() {
            if let IrInstruction::Reduce(_, term) = value.instruction
                && order.analysis.stage_of(term).stage == number
            {
                order.require(term);
                order.current().reductions.push(id);
                order.computed_in[id] = Some(number);
            }
        }
    }
    order.stages
}

#[derive(Clone, Copy, Default)]
struct ValueStage {
    /// The first stage (pass over the reduction axis) in which the value can be computed, once the
    /// reductions that it reads have finished.
    stage: usize,
    /// Whether the value changes along the reduction axis.
    varies: bool,
}

/// Works out in which pass over the reduction axis each value can be computed, and caches that in
/// `known`.
struct StageAnalysis<'a> {
    body: &'a KernelBody,
    line: Option<LoopVar>,
    known: Vec<Option<ValueStage>>,
}

impl StageAnalysis<'_> {
    fn stage_of(&mut self, id: usize) -> ValueStage {
        if let Some(found) = self.known[id] {
            return found;
        }
        let instruction = &self.body.values[id].instruction;
        let uses = |line| instruction.indices().iter().any(|index| index.uses(line));
        let mut found = ValueStage { stage: 0, varies: self.line.is_some_and(uses) };
        for &operand in instruction.operands() {
            let operand = self.stage_of(operand);
            found.stage = found.stage.max(operand.stage);
            found.varies |= operand.varies;
        }
        *self.known[id].insert(match instruction {
            IrInstruction::Reduce(..) => ValueStage { stage: found.stage + 1, varies: false },
            IrInstruction::Scan(_) => ValueStage { varies: true, ..found },
            _ => found,
        })
    }
}

/// The state while a kernel's values are assigned to its stages, the passes over the reduction
/// axis.
struct EmissionOrder<'a> {
    analysis: StageAnalysis<'a>,
    keeps: &'a dyn Fn(&IrValue) -> bool,
    /// For each value, the latest stage (pass over the reduction axis) in which it was computed or
    /// reloaded.
    computed_in: Vec<Option<usize>>,
    stages: Vec<ReductionStage>,
}

impl EmissionOrder<'_> {
    fn current(&mut self) -> &mut ReductionStage {
        self.stages.last_mut().expect("a stage is open")
    }

    /// Makes value `id` available in the current pass over the reduction axis: reloads it if an
    /// earlier pass can keep it, and otherwise schedules it after its operands.
    fn require(&mut self, id: usize) {
        let (number, varies) = (self.stages.len() - 1, self.analysis.stage_of(id).varies);
        let earlier = self.computed_in[id].replace(number);
        let value @ IrValue { instruction, .. } = &self.analysis.body.values[id];
        // A bounds mask is cheaper to recompute than to keep, and a select on it tests the bounds
        // directly.
        let is_kept = (self.keeps)(value) && !matches!(instruction, IrInstruction::Inside(_));
        match earlier {
            Some(stage) if stage == number || !varies => {}
            Some(_) if is_kept => self.current().restored.push(id),
            _ => {
                instruction.operands().iter().for_each(|&operand| self.require(operand));
                let stage = self.current();
                if varies { &mut stage.inside } else { &mut stage.before }.push(id);
            }
        }
    }
}
