//! Pooling, as a reduction of unfolded windows.

use crate::ops::lines::{among, extreme_of, mean_errors, mean_of, reduce};
use crate::ops::operation::{About, Call, Operation, Step, computed};
use crate::ops::reads::{Batch, Mixing, Reads, Source, Spot};
use crate::ops::typing::Typing;
use crate::ops::{Binary, Class, Edge, Type, Window};
use crate::primitives::index::Index;
use crate::primitives::{Function, Graph, Kind};
use crate::rounding::Estimate;
use crate::tensor::movement::Operand;
use crate::tensor::real::Real;
use crate::tensor::shape;
use crate::{HostTensor, Result, ensure};
use std::sync::Arc;

pub(crate) struct MaxPool(pub Window);

impl Operation for MaxPool {
    fn about(&self) -> About {
        About { name: "max_pool2d", class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        Pool(self.0).result(typing)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Pool(self.0))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (pool, to) = (Pool(self.0), &call.to.shape);
        computed!(call, |x| pool
            .of(x[0], to, f64::NEG_INFINITY, |taps| extreme_of(taps, Binary::Maximum)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (x, to) = (&operands[0], &step.to.shape);
        let ((_, height, width), (_, rows, columns)) =
            (shape::matrices(&x.shape), shape::matrices(to));
        let in_plane: Vec<Option<usize>> = (0..height * width).map(Some).collect();
        let (taps, positions) =
            (self.0.unfold((&in_plane, &[height, width]), None), rows * columns);
        let covered = |result: usize| {
            let (first, position) = (result / positions * height * width, result % positions);
            taps[position..].iter().step_by(positions).flatten().map(move |at| first + at)
        };
        Ok(among(x, covered, Binary::Maximum, step))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].positive_floor()
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        Ok(Pool(self.0).in_primitives(g, operands[0], Function::Max, &to.shape))
    }
}

pub(crate) struct AvgPool(pub Window);

impl Operation for AvgPool {
    fn about(&self) -> About {
        About { name: "avg_pool2d", class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        Pool(self.0).result(typing)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Pool(self.0))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (pool, to) = (Pool(self.0), &call.to.shape);
        computed!(call, |x| pool.of(x[0], to, 0.0, |taps| mean_of(taps, |x| x)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let to = &step.to.shape;
        let windows =
            Estimate::rearranged(&[&operands[0]], &self.0, &Pool(self.0).unfolded(to), 0.0);
        Ok(mean_errors(Arc::new(windows), 1, step.precision).reshaped(to))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].positive_floor().and(Some(0.0))
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        let sum = Pool(self.0).in_primitives(g, operands[0], Function::Add, &to.shape);
        Ok(g.map_with(Function::Div, sum, self.0.taps() as f64))
    }
}

/// What both have in common.
struct Pool(Window);

impl Pool {
    /// No window may be all padding.
    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let ([x], Window { size, padding, dilation, .. }) = (typing.exactly()?, self.0);
        let has_plane = x.shape.last_chunk::<2>().is_some_and(|plane| !plane.contains(&0));
        ensure!(has_plane, "shape {:?} has no plane to pool", x.shape);
        ensure!(dilation == [1; 2], "it takes no dilation");
        ensure!(
            (0..2).all(|side| padding[side] <= size[side] / 2),
            "padding {padding:?} is over half of size {size:?}"
        );
        Ok(x.float()?.with_shape(self.0.slide(&x.shape)?))
    }

    /// `[planes, taps, positions]`, for a result of shape `to`.
    fn unfolded(&self, to: &[usize]) -> [usize; 3] {
        let (stack, rows, columns) = shape::matrices(to);
        [shape::count(stack), self.0.taps(), rows * columns]
    }

    fn of<T: Real>(
        &self,
        x: Operand<'_, T>,
        to: &[usize],
        fill: f64,
        of_taps: impl Fn(&[T]) -> T,
    ) -> Vec<T> {
        let windows = self.0.unfold(x, T::from_f64(fill));
        reduce((&windows, &self.unfolded(to)), 1, of_taps)
    }

    /// A reduction over a view whose first axis holds the taps.
    fn in_primitives(&self, g: &mut Graph, x: usize, function: Function, to: &[usize]) -> usize {
        let (unfolded, stack) = ([&[self.0.taps()], to].concat(), to.len() - 2);
        let i = Index::axes(&unfolded);
        let (pixel, guards) =
            self.0.tap(&g.shape(x)[stack..], &i[0].unravel(&self.0.size), &i[stack + 1..]);
        let fill = g.push(Kind::Constant(function.identity()), &[], &unfolded, g.working(x));
        let windows = g.padded(x, &unfolded, [&i[1..=stack], &pixel].concat(), guards, fill);
        let reduced = g.reduce(function, windows, 0);
        g.reshape(reduced, to)
    }
}

impl Reads for Pool {
    fn sources(&self, element: &Spot<'_>) -> Vec<Source> {
        let pixels = self.0.covered(element.operands[0].shape(), element.index.clone());
        pixels.map(|pixel| element.at(0, &pixel)).collect()
    }

    fn mixing(&self, _: usize, rank: usize) -> Mixing<'_> {
        Mixing::Axes(rank - 2..rank)
    }

    fn batch_axis(&self, batch: &Batch<'_>) -> Option<usize> {
        batch.only_first().filter(|&axis| axis + 2 < batch.to.len())
    }
}
