//! Fusion: decides which primitives (the simple steps that operations decompose into) share a
//! kernel.
//!
//! The graph is walked backwards from its outputs, so all uses of a primitive are known when it is
//! reached: which kernels need it, and at which coordinates. The primitive is then either computed
//! inline at each use, or stored in memory. A stored primitive becomes the root of a new kernel.

use super::ir::ReductionLoop;
use crate::primitives::index::LoopVar::{Column, Depth, Row};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};
use crate::primitives::{Pass, Passes, PrimitiveGraph, PrimitiveKind};
use crate::tensor::shape;
use std::collections::BTreeSet;

/// No more arithmetic is fused into a kernel that computes this many values, which keeps compile
/// time linear in the size of the graph.
const MAX_VALUES: usize = 200;
/// A value that one kernel needs at more coordinates than this is stored instead of recomputed.
const MAX_COPIES: usize = 4;
/// A view is written to memory, and not fused into its readers, if their index expressions have
/// more variables, divisions, remainders and lookups than this.
const MAX_COMPLEXITY: usize = 96;
/// The shortest reduction axis that is vectorised. A shorter one would leave most lanes idle.
const MIN_VECTORISED_LINE: usize = 8;

/// One element of the result of the graph node `node`, with its coordinates and bounds checks
/// written in a kernel's loop variables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PrimitiveElement {
    pub node: usize,
    pub index: Vec<IndexExpr>,
    pub guards: Vec<BoundsGuard>,
}

/// The part of a kernel that uses an element.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KernelRegion {
    /// The elementwise work that leads to the kernel's store.
    Epilogue,
    /// The computation of the input of a reduction or scan.
    Prologue,
    /// An operand of a matrix product, attention, a sort or a scatter. It must be a stored tensor
    /// or a view of one.
    Operand,
}

/// One use of a node's result: the index of the kernel's [`FusionGroup`], the element that is
/// needed, and the part of that kernel that needs it.
type ElementUse = (usize, PrimitiveElement, KernelRegion);

/// The primitive operations that are fused into one kernel, and that kernel's loops.
pub(super) struct FusionGroup {
    /// The element that the kernel stores.
    pub root: PrimitiveElement,
    /// The sizes of the kernel's loops: the shape of the result that it stores, followed by the
    /// reduction axis if the result lacks that axis.
    pub shape: Vec<usize>,
    pub line: Option<ReductionLoop>,
    /// The node of the kernel's matrix product, if it has one. The kernel's other operations then
    /// form its epilogue.
    pub product: Option<usize>,
    /// The primitives that this kernel computes. It loads all others from memory.
    pub members: BTreeSet<usize>,
    /// The number of values that the kernel computes so far. Fusion into it stops at
    /// [`MAX_VALUES`].
    values: usize,
    is_scan: bool,
}

/// Partitions the graph into groups of operations, each of which becomes one kernel. A group comes
/// after the groups whose results it loads.
pub(super) fn group(graph: &PrimitiveGraph, passes: Passes) -> Vec<FusionGroup> {
    let outputs = BTreeSet::from_iter(graph.outputs.iter().copied());
    let must_store = must_store(graph, &outputs, passes);

    let mut uses_of = vec![BTreeSet::<ElementUse>::new(); graph.nodes.len()];
    let mut groups: Vec<FusionGroup> = vec![];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let mut uses: Vec<_> = std::mem::take(&mut uses_of[id]).into_iter().collect();
        let is_output = outputs.contains(&id);
        let is_unused = uses.is_empty() && !is_output;
        if matches!(node.kind, PrimitiveKind::Input(_)) || is_unused || node.shape.contains(&0) {
            continue;
        }
        if is_output || must_store[id] || !try_fuse(graph, &mut groups, &uses, passes) {
            groups.push(FusionGroup::new(graph, id));
            let (at, group) = (groups.len() - 1, groups.last_mut().expect("just pushed"));
            let root = group.root.clone();
            assert!(group.try_adapt(graph, &root), "a fresh kernel can compute its own root");
            uses = vec![(at, root, KernelRegion::Epilogue)];
        }
        for (at, element, region) in uses {
            let group = &mut groups[at];
            group.members.insert(id);
            group.values += usize::from(!node.kind.is_view());
            let region = match node.kind {
                PrimitiveKind::Matmul(_)
                | PrimitiveKind::Attention(_)
                | PrimitiveKind::Sort(_)
                | PrimitiveKind::Scatter { .. } => KernelRegion::Operand,
                PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) => KernelRegion::Prologue,
                _ => region,
            };
            for operand in group.operands(graph, &element) {
                uses_of[operand.node].insert((at, operand, region));
            }
            if let (PrimitiveKind::View { .. }, &[_, ids]) = (&node.kind, &node.operands[..]) {
                let indices = PrimitiveElement { node: ids, index: vec![], guards: vec![] };
                uses_of[ids].insert((at, indices, region));
            }
        }
    }
    groups.reverse();
    groups
}

/// Whether a primitive can be computed inline at all of its `uses`. If it can and is a
/// reduction, scan or matmul, this also adds the reduction loop or the product to its kernel.
fn try_fuse(
    graph: &PrimitiveGraph,
    groups: &mut [FusionGroup],
    uses: &[ElementUse],
    passes: Passes,
) -> bool {
    let (at, element, _) = &uses[0];
    let node = &graph.nodes[element.node];
    let is_used_in = |region| uses.iter().any(|usage| usage.2 == region);
    let mut copies: Vec<_> = uses.iter().map(|(at, element, _)| (at, element)).collect();
    copies.dedup();
    let is_affordable = !is_used_in(KernelRegion::Operand)
        && uses.iter().all(|usage| usage.0 == *at)
        && groups[*at].values < MAX_VALUES;
    match node.kind {
        PrimitiveKind::Input(_)
        | PrimitiveKind::Attention(_)
        | PrimitiveKind::Sort(_)
        | PrimitiveKind::Scatter { .. } => false,
        PrimitiveKind::View { .. } | PrimitiveKind::Reshape => {
            let complexity = |element: &PrimitiveElement| {
                let guards = element.guards.iter().map(|guard| &guard.index);
                element.index.iter().chain(guards).map(IndexExpr::complexity).sum::<usize>()
            };
            uses.iter().all(|(_, element, _)| complexity(element) <= MAX_COMPLEXITY)
        }
        PrimitiveKind::Constant(_) | PrimitiveKind::Position(_) | PrimitiveKind::Inside(_) => {
            !is_used_in(KernelRegion::Operand)
        }
        PrimitiveKind::Map(_) => {
            let may_fuse = passes.has(Pass::Elementwise)
                && (passes.has(Pass::Reduction) || !is_used_in(KernelRegion::Prologue));
            is_affordable && copies.len() <= MAX_COPIES && (may_fuse || !node.is_result)
        }
        PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) | PrimitiveKind::Matmul(_) => {
            let is_matmul = matches!(node.kind, PrimitiveKind::Matmul(_));
            let may_fuse = passes.has(if is_matmul { Pass::Addmm } else { Pass::Reduction });
            may_fuse && is_affordable && copies.len() == 1 && groups[*at].try_adapt(graph, element)
        }
    }
}

impl FusionGroup {
    /// A new kernel that stores `root`. If `root` ends a chain of reshapes, the kernel loops over
    /// the shape before them, since that is the shape that its reductions have.
    fn new(graph: &PrimitiveGraph, root: usize) -> Self {
        let mut source = root;
        while let PrimitiveKind::Reshape = graph.nodes[source].kind {
            source = graph.nodes[source].operands[0];
        }
        let shape = graph.shape(source);
        let index =
            IndexExpr::ravel(&IndexExpr::axes(&shape), &shape).unravel(&graph.nodes[root].shape);
        let root = PrimitiveElement { node: root, index, guards: vec![] };
        let members = BTreeSet::new();
        Self { root, shape, line: None, product: None, members, values: 0, is_scan: false }
    }

    /// Adapts the kernel's loops to compute `element`. Returns false if that is impossible, or
    /// would repeat work.
    fn try_adapt(&mut self, graph: &PrimitiveGraph, element: &PrimitiveElement) -> bool {
        let node = &graph.nodes[element.node];
        let is_elementwise = self.line.is_none() && self.product.is_none();
        let (points, count) = (shape::count(&self.shape), shape::count(&node.shape));
        let is_in_order = count == points
            && IndexExpr::ravel(&element.index, &node.shape)
                == IndexExpr::ravel(&IndexExpr::axes(&self.shape), &self.shape);
        let is_free =
            |axis: usize| !element.index.iter().any(|index| index.uses(LoopVar::Axis(axis)));
        let needs_loop = matches!(
            node.kind,
            PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) | PrimitiveKind::Matmul(_)
        );
        match node.kind {
            _ if !needs_loop => true,
            _ if !element.guards.is_empty() => false,
            PrimitiveKind::Matmul(_) if is_elementwise && is_in_order => {
                self.product = Some(element.node);
                true
            }
            PrimitiveKind::Scan(axis)
                if is_elementwise && is_in_order && self.shape == node.shape =>
            {
                self.line = Some(ReductionLoop { axis, is_vectorised: false });
                self.is_scan = true;
                true
            }
            PrimitiveKind::Reduce(_, reduced) if self.product.is_none() && !self.is_scan => {
                let (_, len, inner) = shape::around(&graph.nodes[node.operands[0]].shape, reduced);
                let fits = |&axis: &usize| {
                    self.shape[axis] == len && is_free(axis) && count * len >= points
                };
                if let Some(line) = self.line {
                    return fits(&line.axis);
                }
                let axis = match (0..self.shape.len()).rev().find(fits) {
                    _ if count >= points => {
                        self.shape.push(len);
                        self.shape.len() - 1
                    }
                    Some(axis) => axis,
                    None => return false,
                };
                let is_vectorised = inner == 1 && len >= MIN_VECTORISED_LINE;
                self.line = Some(ReductionLoop { axis, is_vectorised });
                true
            }
            _ => false,
        }
    }

    /// The elements of its operands from which this kernel computes `element`.
    pub fn operands(
        &self,
        graph: &PrimitiveGraph,
        element: &PrimitiveElement,
    ) -> Vec<PrimitiveElement> {
        let node = &graph.nodes[element.node];
        let operand = |slot: usize, index, guards| PrimitiveElement {
            node: node.operands[slot],
            index,
            guards,
        };
        // `vars` has the loop variables for the rows and columns of each operand.
        let matrices = |vars: &[[LoopVar; 2]]| {
            let matrix = |(slot, &id): (usize, &usize)| {
                let (_, rows, columns) = shape::matrices(&graph.nodes[id].shape);
                let mut index = IndexExpr::batch(shape::matrices(&node.shape).0);
                index.push(IndexExpr::var(vars[slot][0], rows));
                index.push(IndexExpr::var(vars[slot][1], columns));
                operand(slot, index, vec![])
            };
            node.operands.iter().enumerate().map(matrix).collect()
        };
        let (mut index, guards) = (element.index.clone(), element.guards.clone());
        match &node.kind {
            PrimitiveKind::Input(_)
            | PrimitiveKind::Constant(_)
            | PrimitiveKind::Position(_)
            | PrimitiveKind::Inside(_) => vec![],
            PrimitiveKind::Map(_) | PrimitiveKind::Scan(_) => (0..node.operands.len())
                .map(|slot| operand(slot, index.clone(), guards.clone()))
                .collect(),
            PrimitiveKind::View { index: source, guards: added } => {
                let replace = |var| element.coordinate(var);
                let added = BoundsGuard::substitute(added, &replace);
                let guards = BoundsGuard::needed(guards.into_iter().chain(added));
                vec![operand(0, source.iter().map(|i| i.substitute(&replace)).collect(), guards)]
            }
            PrimitiveKind::Reshape => {
                let from = &graph.nodes[node.operands[0]].shape;
                vec![operand(0, IndexExpr::ravel(&index, &node.shape).unravel(from), guards)]
            }
            &PrimitiveKind::Reduce(_, reduced) => {
                let axis = self.line.expect("a kernel that reduces has a line").axis;
                index[reduced] = IndexExpr::var(LoopVar::Axis(axis), self.shape[axis]);
                vec![operand(0, index, guards)]
            }
            PrimitiveKind::Attention(_) => {
                matrices(&[[Row, Depth], [Column, Depth], [Column, Depth], [Row, Column]])
            }
            PrimitiveKind::Matmul(_) => matrices(&[[Row, Depth], [Depth, Column]]),
            PrimitiveKind::Sort(_) | PrimitiveKind::Scatter { .. } => matrices(&[[Row, Column]; 3]),
        }
    }
}

impl PrimitiveElement {
    /// This element's coordinate on the axis that `var` stands for, or `None` if `var` is not a
    /// `LoopVar::Axis`. Use it to substitute the coordinates into an index expression.
    pub fn coordinate(&self, var: LoopVar) -> Option<IndexExpr> {
        if let LoopVar::Axis(axis) = var { Some(self.index[axis].clone()) } else { None }
    }
}

/// For each primitive operation, whether its result is written to memory regardless of its readers.
/// That is true of those marked `must_store`, of the index tensors of gathers, and of the last
/// value in each matmul's epilogue. Fusion works backwards from the outputs, and would otherwise
/// put that epilogue into the following kernel.
fn must_store(graph: &PrimitiveGraph, outputs: &BTreeSet<usize>, passes: Passes) -> Vec<bool> {
    let mut must_store: Vec<bool> = graph.nodes.iter().map(|node| node.must_store).collect();
    let mut readers = vec![BTreeSet::new(); graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        node.operands.iter().for_each(|&operand| _ = readers[operand].insert(id));
        if let (PrimitiveKind::View { .. }, &[_, ids]) = (&node.kind, &node.operands[..]) {
            must_store[ids] = true;
        }
    }
    let products = (0..graph.nodes.len())
        .filter(|&id| matches!(graph.nodes[id].kind, PrimitiveKind::Matmul(_)));
    for product in products.filter(|_| passes.has(Pass::Addmm)) {
        let (mut end, mut pending) = (product, BTreeSet::from([product]));
        for _ in 0..MAX_VALUES / 2 {
            let Some(id) = pending.pop_first() else { break };
            let node = &graph.nodes[id];
            let is_epilogue = matches!(node.kind, PrimitiveKind::Map(_) | PrimitiveKind::Reshape);
            if id != product && !is_epilogue {
                break;
            }
            if pending.is_empty() && node.is_result {
                end = id;
            }
            if outputs.contains(&id) {
                break;
            }
            pending.extend(&readers[id]);
        }
        must_store[end] |= end != product;
    }
    must_store
}
