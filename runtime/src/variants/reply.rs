//! The message that an isolated backend's child process sends to its parent.

use crate::backend::RunNotes;
use crate::report::layers::LayerFindings;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::BTreeMap;
use tensor_parity_kernels::tensor::{dtype, raw};
use tensor_parity_kernels::{Error, HostTensor, Result};

/// The result of one of the `Backend` methods. Each method fills in only the field that it needs.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answer {
    /// Outputs by their position, or intermediate values by the position of their node.
    pub tensors: BTreeMap<usize, SentTensor>,
    pub layers: LayerFindings,
    /// The `name` and `rank` of each `Switch`, an optimisation that the backend can turn off.
    pub switches: Vec<(String, usize)>,
}

/// A `HostTensor` in a form that can be serialised.
#[derive(Serialize, Deserialize)]
pub(super) struct SentTensor {
    dtype: String,
    shape: Vec<usize>,
    bytes: ByteBuf,
}

impl From<HostTensor> for SentTensor {
    fn from(tensor: HostTensor) -> Self {
        let bytes = ByteBuf::from(raw::bytes(&raw::dense(&tensor)));
        Self { dtype: tensor.dtype().to_string(), shape: tensor.shape().to_vec(), bytes }
    }
}

impl From<SentTensor> for HostTensor {
    fn from(SentTensor { dtype, shape, bytes }: SentTensor) -> Self {
        let dtype = dtype::ALL.into_iter().find(|known| known.to_string() == dtype);
        raw::from_bytes(&bytes, &shape, dtype.expect("the sender is this same program"))
    }
}

/// What a child process sends back under the option `isolate`: the result of a `Backend` method or
/// its error, and the fields of [`RunNotes`].
#[derive(Serialize, Deserialize)]
struct Reply {
    answer: std::result::Result<Answer, String>,
    is_memory_fault: bool,
    remarks: Vec<String>,
    files: Vec<(String, ByteBuf)>,
    ran_wgsl: bool,
    groups: Vec<Vec<usize>>,
    other_orders: Vec<Vec<SentTensor>>,
    is_repeatable: bool,
    in_place: Option<String>,
    on_cpu: Vec<String>,
    ran_no_kernel: bool,
    configurations: usize,
    final_inputs: Vec<(String, SentTensor)>,
}

/// Serialises the message that a child process sends to its parent. `notes` is destructured in
/// full, so that a new field of `RunNotes` is a compile error until it is sent too.
pub(super) fn encode(answer: Result<Answer>, notes: RunNotes) -> Vec<u8> {
    let RunNotes {
        remarks,
        files,
        ran_wgsl,
        groups,
        other_orders,
        is_repeatable,
        in_place,
        on_cpu,
        ran_no_kernel,
        configurations,
        final_inputs,
    } = notes;
    let reply = Reply {
        is_memory_fault: answer.as_ref().is_err_and(Error::is_memory_fault),
        answer: answer.map_err(|error| error.to_string()),
        remarks,
        files: files.into_iter().map(|(name, bytes)| (name, bytes.into())).collect(),
        ran_wgsl,
        groups,
        other_orders: other_orders.into_iter().map(convert).collect(),
        is_repeatable,
        in_place,
        on_cpu,
        ran_no_kernel,
        configurations,
        final_inputs: final_inputs.into_iter().map(|(name, x)| (name, x.into())).collect(),
    };
    postcard::to_allocvec(&reply).expect("every list knows its length")
}

/// Parses the message from a child process, and stores its remarks and files for the report in
/// `notes`. Returns `None` if the message is damaged.
pub(super) fn decode(reply: &[u8], notes: &mut RunNotes) -> Option<Result<Answer>> {
    let reply: Reply = postcard::from_bytes(reply).ok()?;
    *notes = RunNotes {
        remarks: reply.remarks,
        files: reply.files.into_iter().map(|(name, bytes)| (name, bytes.into_vec())).collect(),
        ran_wgsl: reply.ran_wgsl,
        groups: reply.groups,
        other_orders: reply.other_orders.into_iter().map(convert).collect(),
        is_repeatable: reply.is_repeatable,
        in_place: reply.in_place,
        on_cpu: reply.on_cpu,
        ran_no_kernel: reply.ran_no_kernel,
        configurations: reply.configurations,
        final_inputs: reply.final_inputs.into_iter().map(|(name, x)| (name, x.into())).collect(),
    };
    Some(reply.answer.map_err(if reply.is_memory_fault { Error::memory_fault } else { Error::new }))
}

fn convert<A: Into<B>, B>(tensors: Vec<A>) -> Vec<B> {
    tensors.into_iter().map(Into::into).collect()
}
