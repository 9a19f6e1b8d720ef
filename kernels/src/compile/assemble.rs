//! Turns a group of primitives into a kernel.

use super::group::{Element, Group};
use super::ir::{
    Access, Attention, Body, Buffer, Instruction, Kernel, Loops, Matmul, Part, Value, Work,
};
use crate::primitives::index::{Guard, Index, Var};
use crate::primitives::{Graph, Kind, Logits};
use crate::tensor::shape;
use std::collections::HashMap;

/// `is_tapped` picks the primitives that are also stored for diagnosis.
pub(super) fn kernel(graph: &Graph, group: &Group, is_tapped: &dyn Fn(usize) -> bool) -> Kernel {
    let mut assembler = Assembler {
        graph,
        group,
        is_tapped,
        body: Body::default(),
        elements: HashMap::new(),
        values: HashMap::new(),
    };
    let root = assembler.value(&group.root);
    let store = Access { offset: assembler.flat_position(), ..access(graph, &group.root) };
    assembler.body.stores.push((store, root));
    let work = match (group.product, &graph.nodes[group.root.node].kind) {
        (Some(product), _) => Work::Matmul(assembler.matmul(product)),
        (None, &Kind::Attention(logits)) => Work::Attention(Box::new(assembler.attention(logits))),
        (None, _) => Work::Loops(Loops {
            shape: group.shape.clone(),
            line: group.line,
            body: assembler.body,
        }),
    };
    let mut origins: Vec<usize> = group
        .members
        .iter()
        .filter(|&&id| !graph.only_reshapes(id))
        .map(|&id| graph.nodes[id].origin)
        .collect();
    origins.dedup();
    Kernel { work, origins }
}

fn access(graph: &Graph, element: &Element) -> Access {
    let node = &graph.nodes[element.node];
    Access {
        buffer: Buffer::Value(element.node),
        dtype: node.dtype,
        offset: Index::ravel(&element.index, &node.shape),
        guards: element.guards.clone(),
    }
}

struct Assembler<'a> {
    graph: &'a Graph,
    group: &'a Group,
    is_tapped: &'a dyn Fn(usize) -> bool,
    body: Body,
    elements: HashMap<Element, usize>,
    /// Equal instructions are emitted once.
    values: HashMap<Value, usize>,
}

impl Assembler<'_> {
    /// The root's position, without the detour through its coordinates.
    fn flat_position(&self) -> Index {
        let count = shape::count(&self.graph.nodes[self.group.root.node].shape);
        let added = usize::from(shape::count(&self.group.shape) != count);
        let shape = &self.group.shape[..self.group.shape.len() - added];
        Index::ravel(&Index::axes(shape), shape)
    }

    /// Follows views to what they show. A long chain of them must not recurse.
    fn behind_views(&self, mut element: Element, is_tapped: &dyn Fn(usize) -> bool) -> Element {
        while self.group.members.contains(&element.node)
            && matches!(self.graph.nodes[element.node].kind, Kind::View { .. } | Kind::Reshape)
            && !is_tapped(element.node)
        {
            element = self.group.operands(self.graph, &element).swap_remove(0);
        }
        element
    }

    fn value(&mut self, element: &Element) -> usize {
        let element = self.behind_views(element.clone(), self.is_tapped);
        if let Some(&value) = self.elements.get(&element) {
            return value;
        }
        let register = self.graph.working(element.node);
        let value = if self.group.members.contains(&element.node) {
            let value = self.compute(&element);
            if (self.is_tapped)(element.node) {
                let tap = Access {
                    buffer: Buffer::Tap(element.node),
                    dtype: register,
                    ..access(self.graph, &element)
                };
                self.body.stores.push((tap, value));
            }
            value
        } else {
            self.emit(Value {
                instruction: Instruction::Load(access(self.graph, &element)),
                register,
            })
        };
        self.elements.insert(element, value);
        value
    }

    fn compute(&mut self, element: &Element) -> usize {
        let kind = &self.graph.nodes[element.node].kind;
        let mut operands = || -> Vec<usize> {
            self.group
                .operands(self.graph, element)
                .iter()
                .map(|operand| self.value(operand))
                .collect()
        };
        let instruction = match *kind {
            Kind::Input(_) => unreachable!("inputs are loaded"),
            Kind::View { .. } | Kind::Reshape => return operands()[0],
            Kind::Constant(value) => Instruction::Constant(value.to_bits()),
            Kind::Position(axis) => Instruction::Position(element.index[axis].clone()),
            Kind::Inside(ref guards) => {
                Instruction::Inside(Guard::substitute(guards, &|var| element.coordinate(var)))
            }
            Kind::Map(function) => Instruction::Apply(function, operands()),
            Kind::Reduce(function, _) => Instruction::Reduce(function, operands()[0]),
            Kind::Scan(_) => Instruction::Scan(operands()[0]),
            Kind::Matmul(_) | Kind::Attention(_) => Instruction::Product,
        };
        self.emit(Value { instruction, register: self.graph.working(element.node) })
    }

    fn emit(&mut self, value: Value) -> usize {
        *self.values.entry(value).or_insert_with_key(|value| {
            self.body.values.push(value.clone());
            self.body.values.len() - 1
        })
    }

    /// The kernel as attention, with the body as its epilogue.
    fn attention(&self, logits: Logits) -> Attention {
        let root = &self.group.root;
        let node = &self.graph.nodes[root.node];
        let (batch, queries, values) = shape::matrices(&node.shape);
        let (_, keys, width) = shape::matrices(&self.graph.nodes[node.operands[1]].shape);
        let heads = Index::var(Var::Batch, shape::count(batch)).unravel(batch);
        let index =
            [heads, vec![Index::var(Var::Row, queries), Index::var(Var::Depth, values)]].concat();
        let cell = Element { index, ..root.clone() };
        let operands = self.group.operands(self.graph, root);
        let read =
            |operand: &Element| access(self.graph, &self.behind_views(operand.clone(), &|_| false));
        Attention {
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

    /// The kernel as a product, with the body as its epilogue.
    fn matmul(&self, product: usize) -> Matmul {
        let node = &self.graph.nodes[product];
        let Kind::Matmul(precision) = node.kind else { unreachable!("the group's product") };
        let (batch, rows, columns) = shape::matrices(&node.shape);
        let (_, _, depth) = shape::matrices(&self.graph.nodes[node.operands[0]].shape);
        let batch = shape::count(batch);
        let cell = [(Var::Batch, batch), (Var::Row, rows), (Var::Column, columns)]
            .map(|(var, size)| Index::var(var, size));
        let index = Index::ravel(&cell, &[batch, rows, columns]).unravel(&self.group.shape);
        let cell = Element { node: product, index, guards: vec![] };
        let factors = self.group.operands(self.graph, &cell);
        let [left, right] =
            [0, 1].map(|i| access(self.graph, &self.behind_views(factors[i].clone(), &|_| false)));
        let epilogue = self.body.substitute(&|var| cell.coordinate(var), &[], |_| false);
        Matmul {
            batch,
            rows,
            depth,
            register: self.graph.working(product),
            factors: precision,
            left,
            parts: vec![Part { columns, right, epilogue }],
        }
    }
}
