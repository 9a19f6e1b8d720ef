//! Operations that move elements, as views.

use crate::fuse::index::{Atom, Guard, Index};
use crate::fuse::primitive::{Graph, Kind};
use crate::shape;
use std::rc::Rc;

pub(super) fn index_select(
    g: &mut Graph,
    x: usize,
    ids: usize,
    axis: usize,
    to: &[usize],
) -> usize {
    let bound = g.nodes[x].shape[axis] as i64;
    let mut index = Index::axes(to);
    let at = Rc::new(index[axis].clone());
    index[axis] = Atom::Lookup { source: ids, at, len: to[axis] as i64, bound }.into();
    g.push(Kind::View { index, guards: vec![] }, &[x, ids], to, g.nodes[x].dtype)
}

pub(super) fn shifted(shape: &[usize], axis: usize, by: i64) -> Vec<Index> {
    let mut index = Index::axes(shape);
    index[axis].constant += by;
    index
}

/// `background` with `x` laid over it from `start` along `axis`.
pub(super) fn place(
    g: &mut Graph,
    x: usize,
    axis: usize,
    start: usize,
    background: usize,
) -> usize {
    let (to, len) = (g.shape(background), g.nodes[x].shape[axis]);
    if len == 0 {
        return background;
    }
    let index = shifted(&to, axis, -(start as i64));
    let guard = Guard::new(index[axis].clone(), len);
    g.padded(x, &to, index, vec![guard], background)
}

/// Joins halves, so that many parts make a shallow tree and no long chain.
pub(super) fn cat(g: &mut Graph, parts: &[usize], axis: usize, to: &[usize]) -> usize {
    let size =
        |g: &Graph, parts: &[usize]| parts.iter().map(|&part| g.nodes[part].shape[axis]).sum();
    let parts: Vec<usize> =
        parts.iter().copied().filter(|&part| size(g, &[part]) > 0usize).collect();
    if let [only] = parts[..] {
        return only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let [left, right] =
        [left, right].map(|half| cat(g, half, axis, &shape::with_size(to, axis, size(g, half))));
    let (split, index) = (g.nodes[left].shape[axis], Index::axes(to));
    let guard = Guard::new(index[axis].clone(), split);
    let background = g.view(left, to, index, vec![guard]);
    place(g, right, axis, split, background)
}
