//! Sorts the nodes of an ONNX graph topologically, and finds the subgraph that computes a value.

use crate::proto;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use tensor_parity::Error;

/// The nodes in topological order, keeping the file's order where possible. ONNX requires sorted
/// nodes, but not every converter writes them so.
pub(crate) fn sorted(graph: &proto::GraphProto) -> Result<Vec<&proto::NodeProto>, Error> {
    let nodes = Vec::from_iter(&graph.node);
    let writers = writers(&nodes);
    let (mut readers, mut waiting) = (vec![vec![]; nodes.len()], vec![0; nodes.len()]);
    let given = graph.input.iter().map(|input| &*input.name);
    let given: HashSet<&str> =
        given.chain(graph.initializer.iter().map(|stored| &*stored.name)).collect();
    for (at, node) in nodes.iter().enumerate() {
        if let Some(name) = node.writes().find(|name| writers[name] != at) {
            bail!("the model defines {name:?} twice");
        }
        let is_defined = |name: &&String| {
            name.is_empty() || given.contains(&***name) || writers.contains_key(&***name)
        };
        if let Some(name) = node.input.iter().find(|name| !is_defined(name)) {
            bail!("{} {:?} reads {name:?}, which nothing defines", node.op_type, node.label());
        }
        let computed = node.reads().into_iter().filter(|name| !given.contains(name));
        for &writer in computed.filter_map(|name| writers.get(name)) {
            // A value inside a branch of an `If` may have the name of that `If`'s own output. That
            // is not a cycle.
            if writer != at || node.branches().next().is_none() {
                readers[writer].push(at);
                waiting[at] += 1;
            }
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| waiting[at] == 0).map(Reverse).collect();
    let mut sorted = vec![];
    while let Some(Reverse(at)) = ready.pop() {
        sorted.push(nodes[at]);
        for &reader in &readers[at] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some((node, _)) = nodes.iter().zip(waiting).find(|&(_, count)| count > 0) {
        bail!("the model has a cycle, on which {} {:?} depends", node.op_type, node.label());
    }
    Ok(sorted)
}

/// Maps the name of each value to the index of the node that writes it.
fn writers<'a>(nodes: &[&'a proto::NodeProto]) -> HashMap<&'a str, usize> {
    let numbered = nodes.iter().enumerate();
    numbered.flat_map(|(at, node)| node.writes().map(move |name| (name, at))).collect()
}

/// Topologically sorted nodes, with an index for walking from a value back to its inputs.
pub(crate) struct SortedNodes<'a> {
    pub nodes: Vec<&'a proto::NodeProto>,
    pub writers: HashMap<&'a str, usize>,
}

/// A subset of a model's nodes, in topological order.
pub(crate) struct Subgraph<'a> {
    pub nodes: Vec<&'a proto::NodeProto>,
    /// The subgraph's inputs: the values that its nodes read and none of them writes.
    pub reads: Vec<&'a str>,
}

impl<'a> SortedNodes<'a> {
    pub fn new(graph: &'a proto::GraphProto) -> Result<Self, Error> {
        let nodes = sorted(graph)?;
        Ok(Self { writers: writers(&nodes), nodes })
    }

    /// The subgraph that computes `outputs`. The walk back from them stops at model inputs, at
    /// weights and at the values for which `is_known` is true.
    pub fn part(&self, outputs: &[&str], is_known: impl Fn(&str) -> bool) -> Subgraph<'a> {
        let mut next: Vec<usize> =
            outputs.iter().filter_map(|name| self.writers.get(name).copied()).collect();
        let (mut taken, mut reads) = (std::collections::BTreeSet::new(), vec![]);
        while let Some(at) = next.pop() {
            for name in if taken.insert(at) { self.nodes[at].reads() } else { vec![] } {
                match self.writers.get(name) {
                    Some(&writer) if !is_known(name) => next.push(writer),
                    _ => reads.push(name),
                }
            }
        }
        reads.retain(|name| self.writers.get(name).is_none_or(|writer| !taken.contains(writer)));
        reads.sort_unstable();
        reads.dedup();
        Subgraph { nodes: taken.into_iter().map(|at| self.nodes[at]).collect(), reads }
    }
}
