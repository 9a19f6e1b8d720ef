//! Element indices beyond 2^31. A reference for such tensors would not fit in memory, so the tests
//! compare with known values.

use std::panic::Location;
use tensor_parity::prelude::*;
use tensor_parity_kernels::compile::{self, CompiledPlan, Passes};
use tensor_parity_kernels::graph::ProgramBuilder;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::run::{cpu, cuda};

const ROW: usize = 1 << 30;
const EXPECTED: [f32; 5] = [1.0, 0.0, 0.0, 1.0, 0.0];

/// A plan that converts the last five elements of a `[3, 2^30]` mask to f32, and its input. Pages
/// that stay zero take no physical memory.
fn far_end() -> (CompiledPlan, [HostTensor; 1]) {
    let mut builder = ProgramBuilder::default();
    let steps = [
        (Op::Input(0), [3, ROW], DType::Bool),
        (Op::Narrow { axis: 0, start: 2 }, [1, ROW], DType::Bool),
        (Op::Narrow { axis: 1, start: ROW - 5 }, [1, 5], DType::Bool),
        (Op::Cast, [1, 5], DType::F32),
    ];
    let last = steps.into_iter().fold(None, |operand, (op, shape, dtype)| {
        builder.push(op, Vec::from_iter(operand), (shape.to_vec(), dtype), Location::caller()).ok()
    });
    let mut masks = vec![false; 3 * ROW];
    (masks[3 * ROW - 5], masks[3 * ROW - 2]) = (true, true);
    let plan = compile::plan(&builder.finish(&[last.unwrap()]), Passes::default()).unwrap();
    (plan, [HostTensor::from_vec(masks, [3, ROW])])
}

#[test]
fn generated_c_reaches_the_far_end() {
    let ((plan, inputs), toolchain) = (far_end(), tensor_parity::__suite::toolchain().unwrap());
    let outputs = cpu::Executable::new(&plan, toolchain).unwrap().run(&inputs).unwrap();
    assert_eq!(outputs[0].to_f32_vec(), EXPECTED);
}

#[test]
fn generated_cuda_has_64_bit_indices_there() {
    let (plan, inputs) = far_end();
    assert!(
        cuda::job(&plan, &inputs, false).unwrap().sources[0]
            .text()
            .unwrap()
            .0
            .contains("index_t long long")
    );
}

#[cfg(feature = "cuda")]
tensor_parity::__with_gpu! {
    #[test]
    fn generated_cuda_reaches_the_far_end_on_a_gpu() {
        let ((plan, inputs), toolchain) = (far_end(), tensor_parity::__suite::toolchain().unwrap());
        let job = cuda::job(&plan, &inputs, false).unwrap();
        assert_eq!(cuda::device::device().unwrap().run(&job, toolchain).unwrap()[0].to_f32_vec(), EXPECTED);
    }
}
