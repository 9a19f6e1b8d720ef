//! Fusion: decides which primitives share a kernel.
//!
//! The graph is walked backwards from its outputs, so all uses of a primitive are known when it is
//! reached: which kernels need it, and at which coordinates. The primitive is then either computed
//! inline at each use, or stored in memory. A stored primitive becomes the root of a new kernel.

use super::ir::ReductionLoop;
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};
use crate::primitives::{Pass, Passes, PrimitiveGraph, PrimitiveKind};
use crate::tensor::shape;
use std::collections::BTreeSet;

/// A kernel with this many values is split, which keeps compile time linear in the size of the
/// graph.
const MAX_VALUES: usize = 200;
/// A value that one kernel needs at more coordinates than this is stored instead of recomputed.
const MAX_COPIES: usize = 4;
/// A view is stored if its index expressions have more atoms (variables, divisions, remainders and
/// lookups) than this.
const MAX_COMPLEXITY: usize = 96;
/// The shortest reduction axis that is vectorised. A shorter one would leave most lanes idle.
const MIN_VECTORISED_LINE: usize = 8;

/// One element of a primitive, with its coordinates and bounds guards written in a kernel's loop
/// variables.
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
    /// An operand of a matrix product or of attention. It must be a stored tensor or a view of one.
    Operand,
}

/// The primitives of one kernel.
pub(super) struct FusionGroup {
    /// The element that the kernel stores.
    pub root: PrimitiveElement,
    /// The sizes of the kernel's loops: the root's shape, followed by the reduction axis if that is
    /// not one of the root's axes.
    pub shape: Vec<usize>,
    pub line: Option<ReductionLoop>,
    /// The kernel's matrix product, if it has one. The other members then form its epilogue.
    pub product: Option<usize>,
    /// The primitives that this kernel computes. It loads all others from memory.
    pub members: BTreeSet<usize>,
    /// The number of values computed so far, to compare with [`MAX_VALUES`].
    values: usize,
    is_scan: bool,
}

/// Partitions the graph into kernels. Each group comes after the groups whose results it loads.
pub(super) fn group(graph: &PrimitiveGraph, passes: Passes) -> Vec<FusionGroup> {
    let must_store = must_store(graph, passes);
    // The uses of each primitive: the group's index, the element, and the part of the kernel.
    let mut wanted: Vec<BTreeSet<(usize, PrimitiveElement, KernelRegion)>> =
        vec![BTreeSet::new(); graph.nodes.len()];
    let mut groups: Vec<FusionGroup> = vec![];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let mut places: Vec<_> = std::mem::take(&mut wanted[id]).into_iter().collect();
        let is_output = graph.outputs.contains(&id);
        if matches!(node.kind, PrimitiveKind::Input(_)) || places.is_empty() && !is_output {
            continue;
        }
        if node.shape.contains(&0) {
            continue;
        }
        if is_output || must_store[id] || !try_fuse(graph, &mut groups, &places, passes) {
            groups.push(FusionGroup::new(graph, id));
            let (at, group) = (groups.len() - 1, groups.last_mut().expect("just pushed"));
            let root = group.root.clone();
            assert!(group.try_adapt(graph, &root), "a fresh kernel can compute its own root");
            places = vec![(at, root, KernelRegion::Epilogue)];
        }
        for (at, element, role) in places {
            let group = &mut groups[at];
            group.members.insert(id);
            group.values += usize::from(!matches!(
                node.kind,
                PrimitiveKind::View { .. } | PrimitiveKind::Reshape
            ));
            let role = match node.kind {
                PrimitiveKind::Matmul(_) | PrimitiveKind::Attention(_) => KernelRegion::Operand,
                PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) => KernelRegion::Prologue,
                _ => role,
            };
            for operand in group.operands(graph, &element) {
                wanted[operand.node].insert((at, operand, role));
            }
            if let (PrimitiveKind::View { .. }, &[_, ids]) = (&node.kind, &node.operands[..]) {
                wanted[ids].insert((
                    at,
                    PrimitiveElement { node: ids, index: vec![], guards: vec![] },
                    role,
                ));
            }
        }
    }
    groups.reverse();
    groups
}

/// Whether a primitive can be computed inline at all of its uses, `places`. If it can and is a
/// reduction, scan or matmul, this also adds the reduction loop or the product to its kernel.
fn try_fuse(
    graph: &PrimitiveGraph,
    groups: &mut [FusionGroup],
    places: &[(usize, PrimitiveElement, KernelRegion)],
    passes: Passes,
) -> bool {
    let (at, element, _) = &places[0];
    let node = &graph.nodes[element.node];
    let has_role = |role| places.iter().any(|place| place.2 == role);
    let mut copies: Vec<_> = places.iter().map(|(at, element, _)| (at, element)).collect();
    copies.dedup();
    let is_affordable = !has_role(KernelRegion::Operand)
        && places.iter().all(|place| place.0 == *at)
        && groups[*at].values < MAX_VALUES;
    match node.kind {
        PrimitiveKind::Input(_) | PrimitiveKind::Attention(_) => false,
        PrimitiveKind::View { .. } | PrimitiveKind::Reshape => {
            let complexity = |element: &PrimitiveElement| {
                let guards = element.guards.iter().map(|guard| &guard.index);
                element.index.iter().chain(guards).map(IndexExpr::complexity).sum::<usize>()
            };
            places.iter().all(|(_, element, _)| complexity(element) <= MAX_COMPLEXITY)
        }
        PrimitiveKind::Constant(_) | PrimitiveKind::Position(_) | PrimitiveKind::Inside(_) => {
            !has_role(KernelRegion::Operand)
        }
        PrimitiveKind::Map(_) => {
            let may_fuse = passes.has(Pass::Elementwise)
                && (passes.has(Pass::Reduction) || !has_role(KernelRegion::Prologue));
            is_affordable && copies.len() <= MAX_COPIES && (may_fuse || !node.is_result)
        }
        PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) | PrimitiveKind::Matmul(_) => {
            let pass = if matches!(node.kind, PrimitiveKind::Matmul(_)) {
                Pass::Addmm
            } else {
                Pass::Reduction
            };
            passes.has(pass)
                && is_affordable
                && copies.len() == 1
                && groups[*at].try_adapt(graph, element)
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
        Self {
            root,
            shape,
            line: None,
            product: None,
            members: BTreeSet::new(),
            values: 0,
            is_scan: false,
        }
    }

    /// Adapts the kernel's loops to compute `element`. Returns false if that is impossible, or
    /// would repeat work.
    fn try_adapt(&mut self, graph: &PrimitiveGraph, element: &PrimitiveElement) -> bool {
        let node = &graph.nodes[element.node];
        let is_plain = self.line.is_none() && self.product.is_none();
        let (points, count) = (shape::count(&self.shape), shape::count(&node.shape));
        let is_in_order = count == points
            && IndexExpr::ravel(&element.index, &node.shape)
                == IndexExpr::ravel(&IndexExpr::axes(&self.shape), &self.shape);
        let is_free =
            |axis: usize| !element.index.iter().any(|index| index.uses(LoopVar::Axis(axis)));
        match node.kind {
            PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) | PrimitiveKind::Matmul(_)
                if !element.guards.is_empty() =>
            {
                false
            }
            PrimitiveKind::Matmul(_) if is_plain && is_in_order => {
                self.product = Some(element.node);
                true
            }
            PrimitiveKind::Scan(axis) if is_plain && is_in_order && self.shape == node.shape => {
                (self.line, self.is_scan) =
                    (Some(ReductionLoop { axis, is_vectorised: false }), true);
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
                self.line = Some(ReductionLoop {
                    axis,
                    is_vectorised: inner == 1 && len >= MIN_VECTORISED_LINE,
                });
                true
            }
            PrimitiveKind::Reduce(..) | PrimitiveKind::Scan(_) | PrimitiveKind::Matmul(_) => false,
            _ => true,
        }
    }

    /// The operand elements from which `element`, a member of this group, is computed.
    pub fn operands(
        &self,
        graph: &PrimitiveGraph,
        element: &PrimitiveElement,
    ) -> Vec<PrimitiveElement> {
        let node = &graph.nodes[element.node];
        let of = |slot: usize, index, guards| PrimitiveElement {
            node: node.operands[slot],
            index,
            guards,
        };
        let (mut index, guards) = (element.index.clone(), element.guards.clone());
        match &node.kind {
            PrimitiveKind::Input(_)
            | PrimitiveKind::Constant(_)
            | PrimitiveKind::Position(_)
            | PrimitiveKind::Inside(_) => vec![],
            PrimitiveKind::Map(_) | PrimitiveKind::Scan(_) => (0..node.operands.len())
                .map(|slot| of(slot, index.clone(), guards.clone()))
                .collect(),
            PrimitiveKind::View { index: source, guards: own } => {
                let replace = |var| element.coordinate(var);
                let guards = BoundsGuard::needed(
                    guards.into_iter().chain(BoundsGuard::substitute(own, &replace)),
                );
                vec![of(0, source.iter().map(|i| i.substitute(&replace)).collect(), guards)]
            }
            PrimitiveKind::Reshape => {
                let from = &graph.nodes[node.operands[0]].shape;
                vec![of(0, IndexExpr::ravel(&index, &node.shape).unravel(from), guards)]
            }
            &PrimitiveKind::Reduce(_, reduced) => {
                let axis = self.line.expect("a kernel that reduces has a line").axis;
                index[reduced] = IndexExpr::var(LoopVar::Axis(axis), self.shape[axis]);
                vec![of(0, index, guards)]
            }
            PrimitiveKind::Attention(_) => {
                let (batch, ..) = shape::matrices(&node.shape);
                let batch = IndexExpr::var(LoopVar::Batch, shape::count(batch)).unravel(batch);
                let keyed = [LoopVar::Column, LoopVar::Depth];
                let vars =
                    [[LoopVar::Row, LoopVar::Depth], keyed, keyed, [LoopVar::Row, LoopVar::Column]];
                let of_slot = |slot: usize| {
                    let (_, rows, columns) =
                        shape::matrices(&graph.nodes[node.operands[slot]].shape);
                    let own = [
                        IndexExpr::var(vars[slot][0], rows),
                        IndexExpr::var(vars[slot][1], columns),
                    ];
                    of(slot, [&batch[..], &own].concat(), vec![])
                };
                (0..node.operands.len()).map(of_slot).collect()
            }
            PrimitiveKind::Matmul(_) => {
                let (batch, m, n) = shape::matrices(&node.shape);
                let (_, _, k) = shape::matrices(&graph.nodes[node.operands[0]].shape);
                let batch = IndexExpr::var(LoopVar::Batch, shape::count(batch)).unravel(batch);
                let [row, depth, column] =
                    [(LoopVar::Row, m), (LoopVar::Depth, k), (LoopVar::Column, n)]
                        .map(|(var, size)| IndexExpr::var(var, size));
                vec![
                    of(0, [&batch[..], &[row, depth.clone()]].concat(), vec![]),
                    of(1, [&batch[..], &[depth, column]].concat(), vec![]),
                ]
            }
        }
    }
}

impl PrimitiveElement {
    /// Maps the variable of one of the primitive's axes to this element's coordinate on that axis.
    /// It serves as a substitution.
    pub fn coordinate(&self, var: LoopVar) -> Option<IndexExpr> {
        if let LoopVar::Axis(axis) = var { Some(self.index[axis].clone()) } else { None }
    }
}

/// For each primitive, whether it is stored regardless of its readers. That is true of primitives
/// marked `must_store`, of indices for lookups, and of the last value in each matmul's epilogue.
/// The backward walk would otherwise fuse that epilogue into the following kernel.
fn must_store(graph: &PrimitiveGraph, passes: Passes) -> Vec<bool> {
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
            if id != product && !matches!(node.kind, PrimitiveKind::Map(_) | PrimitiveKind::Reshape)
            {
                break;
            }
            if pending.is_empty() && node.is_result {
                end = id;
            }
            if graph.outputs.contains(&id) {
                break;
            }
            pending.extend(&readers[id]);
        }
        must_store[end] |= end != product;
    }
    must_store
}
