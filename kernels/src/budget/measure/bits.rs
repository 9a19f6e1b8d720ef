//! Compares tensors bit for bit.

use super::ElementCount;
use crate::HostTensor;
use crate::tensor::raw;

/// The elements in which two tensors of one shape and dtype differ. All NaNs count as one value,
/// since hardware does not keep their payloads.
pub fn differences(a: &HostTensor, b: &HostTensor) -> ElementCount {
    let (a, b, size) = (raw::dense(a), raw::dense(b), a.dtype().size());
    let mut differences = ElementCount::default();
    if raw::bytes(&a) != raw::bytes(&b) {
        let values = a.to_f64_vec().into_iter().zip(b.to_f64_vec());
        let bytes = raw::bytes(&a).chunks(size).zip(raw::bytes(&b).chunks(size));
        for (flat, ((x, y), (x_bytes, y_bytes))) in values.zip(bytes).enumerate() {
            if x_bytes != y_bytes && !(x.is_nan() && y.is_nan()) {
                differences.push(flat);
            }
        }
    }
    differences
}

/// For each element, whether it is NaN.
pub fn nan_flags(tensor: &HostTensor) -> Vec<bool> {
    tensor.to_f64_vec().into_iter().map(f64::is_nan).collect()
}
