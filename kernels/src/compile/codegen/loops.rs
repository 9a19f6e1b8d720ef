//! Code generation for loop kernels, which do elementwise work, reductions and scans.
//!
//! The iterations are divided into work items, which can run on any thread. On a GPU, several
//! threads (workers) may share an item. Each worker handles a number of vectors (steps). A line is
//! one slice along the reduction axis.

use super::bundle::InnerLoop;
use super::c::STREAM_BYTES;
use super::renderer::{Dialect, Renderer, constant};
use super::stages::{ReductionStage, stages};
use crate::compile::ir::{BufferAccess, IrInstruction, IrValue, KernelBody, LoopKernel};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};
use crate::tensor::shape;
use std::collections::BTreeSet;

/// A split of a kernel's axes into inner ones, which are flattened and vectorised, and outer ones.
pub(super) struct AxisSplit {
    outer: Vec<usize>,
    inner: Vec<usize>,
    /// The product of the sizes of the inner axes.
    pub len: usize,
    /// Whether the vectorised (inner) axis is the reduction axis.
    pub is_along_line: bool,
}

impl AxisSplit {
    /// Chooses the inner axes, which are flattened and vectorised. A vectorised reduction axis
    /// becomes the only one. Otherwise, trailing axes are merged for as long as that turns no
    /// further strided access into a gather, and beyond that until they have `min_len` elements.
    pub fn new(loops: &LoopKernel, min_len: usize) -> Self {
        let line = loops.line.map(|line| line.axis);
        let axes: Vec<usize> = (0..loops.shape.len()).filter(|&axis| Some(axis) != line).collect();
        if let Some(line) = loops.line.filter(|line| line.is_vectorised) {
            let (inner, len) = (vec![line.axis], loops.shape[line.axis]);
            return Self { outer: axes, inner, len, is_along_line: true };
        }
        let at = |first: usize| {
            let (outer, inner) = (axes[..first].to_vec(), axes[first..].to_vec());
            Self { outer, len: shape::count(&sizes(loops, &inner)), inner, is_along_line: false }
        };
        // The number of indices that have no constant stride from lane to lane.
        let unstrided = |split: &Self| {
            let position =
                IndexExpr::var(LoopVar::Lane, split.len).unravel(&sizes(loops, &split.inner));
            let replace = |var| coordinate(var, &split.inner, &position);
            let indices = loops.body.indices().map(|index| index.substitute(&replace));
            indices.filter(|index| index.stride(LoopVar::Lane).is_none()).count()
        };
        let mut best = at(axes.len());
        for wider in (0..axes.len()).rev().map(at) {
            if best.len >= min_len && unstrided(&wider) > unstrided(&best) {
                break;
            }
            best = wider;
        }
        best
    }
}

fn sizes(loops: &LoopKernel, axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| loops.shape[axis]).collect()
}

/// The entry of `coordinates` for the axis that `var` runs along, if that is one of `axes`.
fn coordinate(var: LoopVar, axes: &[usize], coordinates: &[IndexExpr]) -> Option<IndexExpr> {
    axes.iter().position(|&axis| LoopVar::Axis(axis) == var).map(|at| coordinates[at].clone())
}

/// How the C or CUDA generator divides a loop kernel's vectorised axes among threads and vectors.
pub(super) struct LaneLayout {
    /// The number of threads that reduce one row together. It is 1 on the CPU.
    pub workers: usize,
    /// The number of vectors that each thread handles in one work item, which is a row or a part of
    /// the flattened axes.
    pub steps: usize,
    /// The most vectors that a thread keeps from one pass over the reduction axis for a later pass.
    /// If more would be needed, the values are recomputed instead.
    pub max_kept: usize,
    /// Whether a later pass loads a contiguous value again, unless it needs a conversion. On the CPU
    /// that is as fast as loading a kept copy.
    pub reloads: bool,
    /// Whether the innermost loops compute several vectors in each iteration.
    pub has_bundles: bool,
}

/// A loop kernel that is ready to be written as source: split into passes over its reduction axis,
/// and indexed by work item (`Item`), thread within the item (`Worker`), vector (`Step`), `Lane`,
/// and position on a reduction axis that is not vectorised (`Depth`).
pub(super) struct LoopSchedule {
    pub items: usize,
    body: KernelBody,
    stages: Vec<ReductionStage>,
    /// The values that one pass over the reduction axis keeps in an array for a later pass.
    kept: BTreeSet<usize>,
    /// The bounds checks that mask off the lanes past the end of the vectorised axes.
    tail: Vec<BoundsGuard>,
    steps: usize,
    /// The length of the reduction axis, if each lane computes a separate reduction.
    depth: Option<usize>,
    is_along_line: bool,
    has_bundles: bool,
}

impl LoopSchedule {
    pub fn new(loops: &LoopKernel, split: &AxisSplit, lanes: usize, layout: &LaneLayout) -> Self {
        let per_item = layout.steps * layout.workers * lanes;
        let rows = shape::count(&sizes(loops, &split.outer));
        let pieces = split.len.div_ceil(per_item);
        let item = IndexExpr::var(LoopVar::Item, rows * pieces);
        let vars = [
            IndexExpr::var(LoopVar::Step, layout.steps),
            IndexExpr::var(LoopVar::Worker, layout.workers),
            IndexExpr::var(LoopVar::Lane, lanes),
        ];
        let within_item = IndexExpr::ravel(&vars, &[layout.steps, layout.workers, lanes]);
        let position = item.rem(pieces as i64) * per_item as i64 + within_item;
        let outer = item.div(pieces as i64).unravel(&sizes(loops, &split.outer));
        let inner = position.unravel(&sizes(loops, &split.inner));
        let line = loops.line.map(|line| LoopVar::Axis(line.axis));
        let depth = loops.line.filter(|_| !split.is_along_line).map(|line| loops.shape[line.axis]);
        let replace = |var| {
            coordinate(var, &split.outer, &outer)
                .or(coordinate(var, &split.inner, &inner))
                .or_else(|| Some(IndexExpr::var(LoopVar::Depth, depth?)))
        };
        let tail = BoundsGuard::needed([BoundsGuard::new(position, split.len)]);
        let is_inner = |access: &BufferAccess| {
            !split.is_along_line || split.inner.iter().any(|&axis| access.uses(LoopVar::Axis(axis)))
        };

        let kept = |stages: &[ReductionStage]| {
            stages.iter().flat_map(|stage| stage.restored.clone()).collect::<BTreeSet<_>>()
        };
        let is_reloaded = |value: &IrValue| {
            let IrInstruction::Load(from) = &value.instruction else { return false };
            let is_contiguous = line.is_some_and(|line| from.offset.stride(line) == Some(1));
            let is_plain = from.dtype == value.register && from.guards.is_empty();
            layout.reloads && split.is_along_line && is_contiguous && is_plain
        };
        let mut order = stages(&loops.body, line, &|value| !is_reloaded(value));
        if kept(&order).len() * depth.unwrap_or(layout.steps) > layout.max_kept {
            order = stages(&loops.body, line, &|_| false);
        }
        Self {
            items: rows * pieces,
            body: loops.body.substitute(&replace, &tail, is_inner),
            kept: kept(&order),
            stages: order,
            tail,
            steps: layout.steps,
            depth,
            is_along_line: split.is_along_line,
            has_bundles: layout.has_bundles,
        }
    }

    /// Emits the code for one work item: the share of the kernel's iterations that the variable
    /// `item` selects.
    pub fn render(&self, out: &mut Renderer) {
        if self.is_along_line {
            return self.passes(out, "step", self.steps);
        }
        if let Some(depth) = self.depth {
            let head = format!("for (index_t step = 0; step < {}; step++)", self.steps);
            return out.block(head, |out| self.passes(out, "depth", depth));
        }
        let [stage] = &self.stages[..] else { unreachable!("only reductions begin new stages") };
        let steps = InnerLoop {
            counter: "step",
            len: self.steps,
            body: &self.body,
            start: &|out, is_bundled| self.prefetch(out, is_bundled),
            given: &[],
            values: &stage.before,
            finish: &|out| self.stores(out, &stage.stores_before),
        };
        steps.render(out, self.has_bundles);
    }

    /// On a CPU, emits prefetches for the large dense buffers that upcoming work items will read
    /// and write, so that memory transfers overlap with computation. A bundle of vectors fetches
    /// each cache line only once.
    fn prefetch(&self, out: &mut Renderer, is_bundled: bool) {
        const CACHE_LINE_BYTES: usize = 64;
        if out.dialect != Dialect::C {
            return;
        }
        let (lanes, mut fetched) = (out.lanes, vec![]);
        for BufferAccess { buffer, dtype, offset, .. } in self.body.accesses() {
            let strides =
                [LoopVar::Item, LoopVar::Step, LoopVar::Lane].map(|var| offset.stride(var));
            let [Some(per_item @ 1..), Some(per_step), Some(1)] = strides else { continue };
            let bytes = per_item as usize * dtype.size();
            let is_dense = per_step == lanes as i64 && per_item as usize <= self.steps * lanes;
            if is_dense && bytes * self.items >= STREAM_BYTES && !fetched.contains(buffer) {
                let ahead = bytes.clamp(2 << 10, 16 << 10) / dtype.size();
                let at = out.index(&offset.without(LoopVar::Lane));
                let per_line = CACHE_LINE_BYTES.div_ceil(lanes * dtype.size());
                let test = if is_bundled {
                    format!("if (part % {per_line} == 0) ")
                } else {
                    String::new()
                };
                out.line(format!("{test}FETCH({}, {at} + {ahead}, 1);", out.pointer(*buffer)));
                fetched.push(*buffer);
            }
        }
    }

    /// Emits each pass over the reduction axis, and the work before it. A pass is a loop in which
    /// the variable `counter` runs over `0..len`.
    fn passes(&self, out: &mut Renderer, counter: &str, len: usize) {
        let register = |id: usize| self.body.values[id].register;
        for &id in &self.kept {
            out.line(format!("{}_v kept{id}[{len}];", register(id)));
        }
        for stage in &self.stages {
            stage.before.iter().for_each(|&id| out.value(&self.body, id));
            if self.is_along_line && out.dialect == Dialect::Cuda && !stage.stores_before.is_empty()
            {
                out.block("if (worker == 0)", |out| self.stores(out, &stage.stores_before));
            } else {
                self.stores(out, &stage.stores_before);
            }
            if !(stage.reductions.is_empty() && stage.stores_inside.is_empty()) {
                self.pass(out, stage, counter, len);
            }
        }
    }

    fn pass(&self, out: &mut Renderer, stage: &ReductionStage, counter: &str, len: usize) {
        let register = |id: usize| self.body.values[id].register;
        let mut reductions = vec![];
        for &id in &stage.reductions {
            if let IrInstruction::Reduce(function, term) = self.body.values[id].instruction {
                let start = constant(function.identity(), register(id));
                out.line(format!("accumulator_{0} a{id} = start_{0}({start});", register(id)));
                reductions.push((id, format!("{}_{}", function.name(), register(id)), term, start));
            }
        }
        for &id in &stage.inside {
            if let IrInstruction::Scan(_) = self.body.values[id].instruction {
                out.line(format!("{}_v a{id} = {};", register(id), constant(0.0, register(id))));
            }
        }
        // A GPU keeps an array in registers only if its indices are constants, which requires
        // unrolling.
        if len <= 4 || out.dialect == Dialect::Cuda && !self.kept.is_empty() {
            out.line("UNROLL");
        }
        let start = &|out: &mut Renderer, is_bundled| {
            if self.is_along_line && std::ptr::eq(stage, self.busiest()) {
                self.prefetch(out, is_bundled);
            }
            for &id in &stage.restored {
                out.line(format!("const {}_v v{id} = kept{id}[{counter}];", register(id)));
            }
        };
        let finish = &|out: &mut Renderer| {
            for id in stage.inside.iter().filter(|id| self.kept.contains(id)) {
                out.line(format!("kept{id}[{counter}] = v{id};"));
            }
            self.stores(out, &stage.stores_inside);
            for (id, function, term, start) in &reductions {
                let tail = if self.is_along_line { &self.tail[..] } else { &[] };
                let term = out.choose(tail, register(*id), &format!("v{term}"), start);
                out.line(format!("accumulate_{function}(&a{id}, {term});"));
            }
        };
        let (body, given, values) = (&self.body, &stage.restored[..], &stage.inside[..]);
        InnerLoop { counter, len, body, start, given, values, finish }
            .render(out, self.has_bundles);
        for (id, function, ..) in &reductions {
            let total = format!("total_{function}(a{id})");
            let total =
                if self.is_along_line { format!("across_{function}({total})") } else { total };
            out.line(format!("const {}_v v{id} = {total};", register(*id)));
        }
    }

    /// The pass over the reduction axis that is least bound by memory, and so the best place for
    /// prefetches.
    fn busiest(&self) -> &ReductionStage {
        let has_traffic = |stage: &ReductionStage| {
            !stage.stores_inside.is_empty() || std::ptr::eq(stage, &self.stages[0])
        };
        let by_work = |stage: &&ReductionStage| (!has_traffic(stage), stage.inside.len());
        self.stages.iter().max_by_key(by_work).expect("a kernel stores something")
    }

    fn stores(&self, out: &mut Renderer, stores: &[usize]) {
        for (to, value) in stores.iter().map(|&at| &self.body.stores[at]) {
            out.store(to, *value);
        }
    }
}

/// Emits a body without reductions, such as the epilogue of a matmul, as straight-line code.
pub(super) fn epilogue(out: &mut Renderer, body: &KernelBody) {
    for stage in stages(body, None, &|_| false) {
        stage.before.iter().for_each(|&id| out.value(body, id));
    }
    body.stores.iter().for_each(|(to, value)| out.store(to, *value));
}
