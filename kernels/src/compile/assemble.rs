//! Turns a group of fused primitives, the simple steps that operations decompose into, into a
//! kernel in the IR.

use super::group::{FusionGroup, PrimitiveElement};
use super::ir::{
    AttentionKernel, BufferAccess, IrBuffer, IrInstruction, IrKernel, IrValue, KernelBody,
    KernelKind, LoopKernel, MatmulKernel, MatmulPart, ScatterKernel, SortKernel,
};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};
use crate::primitives::{LogitFormula, PrimitiveGraph, PrimitiveKind, SortPass};
use crate::tensor::shape;
use std::collections::HashMap;

/// Builds the IR kernel for a `group` of fused primitives. `is_tapped` selects those whose values
/// are also written to an extra buffer (a tap), for diagnosing a failure.
pub(super) fn kernel(
    graph: &PrimitiveGraph,
    group: &FusionGroup,
    is_tapped: &dyn Fn(usize) -> bool,
) -> IrKernel {
    let mut assembler = Assembler {
        graph,
        group,
        is_tapped,
        body: KernelBody::default(),
        elements: HashMap::new(),
        values: HashMap::new(),
    };
    let root = assembler.value(&group.root);
    assembler.body.stores.push((assembler.result(), root));
    let work = match (group.product, &graph.nodes[group.root.node].kind) {
        (Some(product), _) => KernelKind::Matmul(assembler.matmul(product)),
        (None, &PrimitiveKind::Attention(logits)) => {
            KernelKind::Attention(Box::new(assembler.attention(logits)))
        }
        (None, &PrimitiveKind::Sort(pass)) => KernelKind::Sort(assembler.sort(pass)),
        (None, &PrimitiveKind::Scatter { adds }) => {
            KernelKind::Scatter(Box::new(assembler.scatter(adds)))
        }
        (None, _) => {
            let (shape, line) = (group.shape.clone(), group.line);
            KernelKind::Loops(LoopKernel { shape, line, body: assembler.body })
        }
    };
    let computed = group.members.iter().filter(|&&id| !graph.only_reshapes(id));
    let mut origins: Vec<usize> = computed.map(|&id| graph.nodes[id].origin).collect();
    origins.dedup();
    IrKernel { work, origins }
}

fn access(graph: &PrimitiveGraph, element: &PrimitiveElement) -> BufferAccess {
    let node = &graph.nodes[element.node];
    BufferAccess {
        buffer: IrBuffer::Value(element.node),
        dtype: node.dtype,
        offset: IndexExpr::ravel(&element.index, &node.shape),
        guards: element.guards.clone(),
    }
}

struct Assembler<'a> {
    graph: &'a PrimitiveGraph,
    group: &'a FusionGroup,
    is_tapped: &'a dyn Fn(usize) -> bool,
    body: KernelBody,
    /// The index in `body.values` of each element that has been computed or loaded.
    elements: HashMap<PrimitiveElement, usize>,
    /// The index of each emitted instruction, so that equal instructions are emitted only once.
    values: HashMap<IrValue, usize>,
}

impl Assembler<'_> {
    /// The store of the kernel's result. Its offset is built directly from the loop variables,
    /// which gives a simpler expression than going through the stored element's coordinates.
    fn result(&self) -> BufferAccess {
        let count = shape::count(&self.graph.nodes[self.group.root.node].shape);
        let added = usize::from(shape::count(&self.group.shape) != count);
        let shape = &self.group.shape[..self.group.shape.len() - added];
        let offset = IndexExpr::ravel(&IndexExpr::axes(shape), shape);
        BufferAccess { offset, ..access(self.graph, &self.group.root) }
    }

    /// Follows this kernel's views and reshapes back to the element that they read. It stops at a
    /// node that `is_tapped`, whose value has to be stored for diagnosis. It loops, since recursion
    /// could overflow the stack on a long chain of views.
    fn behind_views(
        &self,
        mut element: PrimitiveElement,
        is_tapped: &dyn Fn(usize) -> bool,
    ) -> PrimitiveElement {
        while self.group.members.contains(&element.node)
            && self.graph.nodes[element.node].kind.is_view()
            && !is_tapped(element.node)
        {
            element = self.group.operands(self.graph, &element).swap_remove(0);
        }
        element
    }

    /// The load of an operand of a matmul, attention, a sort or a scatter. Any views of the
    /// operand, such as a transpose, are folded into the load's offset.
    fn operand_load(&self, operand: &PrimitiveElement) -> BufferAccess {
        access(self.graph, &self.behind_views(operand.clone(), &|_| false))
    }

    /// Emits the instructions that compute or load `element`, and returns the index of its value.
    fn value(&mut self, element: &PrimitiveElement) -> usize {
        let element = self.behind_views(element.clone(), self.is_tapped);
        if let Some(&value) = self.elements.get(&element) {
            return value;
        }
        let register = self.graph.working(element.node);
        let value = if self.group.members.contains(&element.node) {
            let value = self.compute(&element);
            if (self.is_tapped)(element.node) {
                let (buffer, to) = (IrBuffer::Tap(element.node), access(self.graph, &element));
                self.body.stores.push((BufferAccess { buffer, dtype: register, ..to }, value));
            }
            value
        } else {
            let instruction = IrInstruction::Load(access(self.graph, &element));
            self.emit(IrValue { instruction, register })
        };
        self.elements.insert(element, value);
        value
    }

    fn compute(&mut self, element: &PrimitiveElement) -> usize {
        let kind = &self.graph.nodes[element.node].kind;
        let mut operands = || -> Vec<usize> {
            let elements = self.group.operands(self.graph, element);
            elements.iter().map(|operand| self.value(operand)).collect()
        };
        let instruction = match *kind {
            PrimitiveKind::Input(_) => unreachable!("inputs are loaded"),
            PrimitiveKind::View { .. } | PrimitiveKind::Reshape => return operands()[0],
            PrimitiveKind::Constant(value) => IrInstruction::Constant(value.to_bits()),
            PrimitiveKind::Position(axis) => IrInstruction::Position(element.index[axis].clone()),
            PrimitiveKind::Inside(ref guards) => {
                let replace = |var| element.coordinate(var);
                IrInstruction::Inside(BoundsGuard::substitute(guards, &replace))
            }
            PrimitiveKind::Map(function) => IrInstruction::Apply(function, operands()),
            PrimitiveKind::Reduce(function, _) => IrInstruction::Reduce(function, operands()[0]),
            PrimitiveKind::Scan(_) => IrInstruction::Scan(operands()[0]),
            PrimitiveKind::Matmul(_)
            | PrimitiveKind::Attention(_)
            | PrimitiveKind::Sort(_)
            | PrimitiveKind::Scatter { .. } => IrInstruction::Product,
        };
        self.emit(IrValue { instruction, register: self.graph.working(element.node) })
    }

    fn emit(&mut self, value: IrValue) -> usize {
        *self.values.entry(value).or_insert_with_key(|value| {
            self.body.values.push(value.clone());
            self.body.values.len() - 1
        })
    }

    fn sort(&self, pass: SortPass) -> SortKernel {
        let source = self.operand_load(&self.group.operands(self.graph, &self.group.root)[0]);
        SortKernel { lines: self.group.shape[0], pass, source, result: self.result() }
    }

    fn scatter(&self, adds: bool) -> ScatterKernel {
        let operands = self.group.operands(self.graph, &self.group.root);
        let [start, ids, src] = [0, 1, 2].map(|slot| self.operand_load(&operands[slot]));
        let [batch, targets, columns] = [0, 1, 2].map(|axis| self.group.shape[axis]);
        let (updates, result) = (self.graph.nodes[operands[1].node].shape[1], self.result());
        ScatterKernel { batch, targets, updates, columns, adds, start, ids, src, result }
    }

    /// Builds an attention kernel, with the instructions emitted so far as its epilogue.
    fn attention(&self, logits: LogitFormula) -> AttentionKernel {
        let root = &self.group.root;
        let node = &self.graph.nodes[root.node];
        let (batch, queries, values) = shape::matrices(&node.shape);
        let (_, keys, width) = shape::matrices(&self.graph.nodes[node.operands[1]].shape);
        let mut index = IndexExpr::batch(batch);
        index.push(IndexExpr::var(LoopVar::Row, queries));
        index.push(IndexExpr::var(LoopVar::Depth, values));
        let cell = PrimitiveElement { index, ..root.clone() };
        let operands = self.group.operands(self.graph, root);
        let read = |operand| self.operand_load(operand);
        AttentionKernel {
            batch: shape::count(batch),
            queries,
            keys,
            widths: [width, values],
            register: self.graph.working(root.node),
            logits,
            query: read(&operands[0]),
            key: read(&operands[1]),
            value: read(&operands[2]),
            mask: operands.get(3).map(read),
            epilogue: self.body.substitute(&|var| cell.coordinate(var), &[], |_| false),
        }
    }

    /// Builds a matmul kernel for the node `product`, with the instructions emitted so far as its
    /// epilogue.
    fn matmul(&self, product: usize) -> MatmulKernel {
        let node = &self.graph.nodes[product];
        let PrimitiveKind::Matmul(precision) = node.kind else {
            unreachable!("the group's product")
        };
        let (batch, rows, columns) = shape::matrices(&node.shape);
        let (_, _, depth) = shape::matrices(&self.graph.nodes[node.operands[0]].shape);
        let batch = shape::count(batch);
        let cell = [(LoopVar::Batch, batch), (LoopVar::Row, rows), (LoopVar::Column, columns)]
            .map(|(var, size)| IndexExpr::var(var, size));
        let index = IndexExpr::ravel(&cell, &[batch, rows, columns]).unravel(&self.group.shape);
        let cell = PrimitiveElement { node: product, index, guards: vec![] };
        let factors = self.group.operands(self.graph, &cell);
        let [left, right] = [0, 1].map(|slot| self.operand_load(&factors[slot]));
        let epilogue = self.body.substitute(&|var| cell.coordinate(var), &[], |_| false);
        let register = self.graph.working(product);
        let parts = vec![MatmulPart { columns, right, epilogue }];
        MatmulKernel { batch, rows, depth, register, precision, left, parts }
    }
}
