//! Orders a body into passes over its line. A reduction's result exists only after a whole pass,
//! so what reads it belongs to a later one.

use crate::compile::ir::{IrInstruction, KernelBody};
use crate::primitives::index::LoopVar;

/// One pass over the line, and what must come before it. Lists are in the order to emit them.
#[derive(Default)]
pub(super) struct ReductionStage {
    /// Values that are the same all along the line.
    pub before: Vec<usize>,
    /// Stores of such values, by position in the body.
    pub stores_before: Vec<usize>,
    /// Values that an earlier pass computed and kept.
    pub restored: Vec<usize>,
    pub inside: Vec<usize>,
    pub stores_inside: Vec<usize>,
    pub reductions: Vec<usize>,
}

/// The stages of a body whose line has the variable `line`. With `keeps`, no value is computed in
/// two passes.
pub(super) fn stages(body: &KernelBody, line: Option<LoopVar>, keeps: bool) -> Vec<ReductionStage> {
    let mut facts = StageAnalysis { body, line, known: vec![None; body.values.len()] };
    let stores: Vec<ValueStage> = (body.stores.iter())
        .map(|(to, value)| {
            let fact = facts.of(*value);
            ValueStage { varies: fact.varies || line.is_some_and(|line| to.uses(line)), ..fact }
        })
        .collect();
    let count = stores.iter().map(|fact| fact.stage + 1).max().unwrap_or(0);
    let mut order =
        EmissionOrder { facts, keeps, computed_in: vec![None; body.values.len()], stages: vec![] };
    for number in 0..count {
        order.stages.push(ReductionStage::default());
        for (at, fact) in stores.iter().enumerate().filter(|(_, fact)| fact.stage == number) {
            order.require(body.stores[at].1);
            let stage = order.current();
            if fact.varies { &mut stage.stores_inside } else { &mut stage.stores_before }.push(at);
        }
        for (id, value) in body.values.iter().enumerate() {
            if let IrInstruction::Reduce(_, term) = value.instruction
                && order.facts.of(term).stage == number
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
    /// The first stage in which the value can be computed.
    stage: usize,
    /// Whether it changes along the line.
    varies: bool,
}

struct StageAnalysis<'a> {
    body: &'a KernelBody,
    line: Option<LoopVar>,
    known: Vec<Option<ValueStage>>,
}

impl StageAnalysis<'_> {
    fn of(&mut self, id: usize) -> ValueStage {
        if let Some(fact) = self.known[id] {
            return fact;
        }
        let instruction = &self.body.values[id].instruction;
        let varies = self
            .line
            .is_some_and(|line| instruction.indices().iter().any(|index| index.uses(line)));
        let fact = instruction.operands().iter().fold(
            ValueStage { stage: 0, varies },
            |fact, &operand| {
                let operand = self.of(operand);
                ValueStage {
                    stage: fact.stage.max(operand.stage),
                    varies: fact.varies || operand.varies,
                }
            },
        );
        *self.known[id].insert(match instruction {
            IrInstruction::Reduce(..) => ValueStage { stage: fact.stage + 1, varies: false },
            IrInstruction::Scan(_) => ValueStage { varies: true, ..fact },
            _ => fact,
        })
    }
}

struct EmissionOrder<'a> {
    facts: StageAnalysis<'a>,
    keeps: bool,
    computed_in: Vec<Option<usize>>,
    stages: Vec<ReductionStage>,
}

impl EmissionOrder<'_> {
    fn current(&mut self) -> &mut ReductionStage {
        self.stages.last_mut().expect("a stage is open")
    }

    /// Makes a value available in the current stage.
    fn require(&mut self, id: usize) {
        let (number, varies) = (self.stages.len() - 1, self.facts.of(id).varies);
        let earlier = self.computed_in[id].replace(number);
        let instruction = &self.facts.body.values[id].instruction;
        // A mask of positions is used through its guards, and costs less to redo than to keep.
        let is_kept = self.keeps && !matches!(instruction, IrInstruction::Inside(_));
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
