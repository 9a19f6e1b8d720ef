//! Conversions to and from burn's tensors, and graphs on its CPU and wgpu devices. wgpu needs a
//! graphics adapter, and CI has a software one.

use tensor_parity::prelude::*;
use tensor_parity_burn::burn::backend::Flex;
use tensor_parity_burn::burn::tensor::{Bool, Device, DeviceKind, Int, Tensor};
use tensor_parity_burn::{Burn, from_burn, to_burn};

#[parity_test(layouts, variants(), backends(cpu = Burn::cpu(), wgpu = Burn::wgpu()))]
fn block_and_its_gradients(g: &Graph) -> Vec<Expr> {
    let (x, w) = (g.randn("x", [2, 5, 8]), g.randn("w", [8, 9]));
    let y = x.rms_norm(None, 1e-5).matmul(w).silu() * 0.5;
    [vec![y, y.argmax(-1), y.gt(0.0)], y.grads(&[x, w], g.randn("dy", y.shape()))].concat()
}

#[parity_test(layouts, ulp = 0, variants(), kernels(through_a_view))]
fn views(g: &Graph, #[values(1, 2, 3, 4)] rank: usize, #[dim(1..=3)] n: usize) -> Expr {
    g.randn("x", &[2, n, 1, 5][4 - rank..])
}

fn through_a_view(inputs: &Inputs) -> Result<HostTensor, Error> {
    fn of_rank<const D: usize>(x: &HostTensor) -> Result<HostTensor, Error> {
        let view: Tensor<D> = to_burn(x, &Device::flex())?;
        let primitive = view.clone().try_into_primitive::<Flex>().unwrap();
        for axis in (0..D).filter(|&axis| x.shape()[axis] > 1) {
            assert_eq!(
                primitive.layout().strides()[axis] as usize,
                x.strides()[axis],
                "{:?}",
                primitive.layout()
            );
        }
        from_burn(view)
    }
    [of_rank::<1>, of_rank::<2>, of_rank::<3>, of_rank::<4>][inputs["x"].shape().len() - 1](
        &inputs["x"],
    )
}

#[test]
fn masks_and_indices_convert_and_mistakes_are_named() {
    for device in [Device::flex(), Device::wgpu(DeviceKind::DefaultDevice)] {
        let (mask, ids) = (
            HostTensor::from_vec(vec![true, false], [2]),
            HostTensor::from_vec(vec![7i64, -1], [2]),
        );
        assert_eq!(from_burn(to_burn::<1, Bool>(&mask, &device).unwrap()).unwrap(), mask);
        assert_eq!(
            from_burn(to_burn::<1, Int>(&ids, &device).unwrap()).unwrap().to_f64_vec(),
            [7.0, -1.0]
        );
        assert!(
            to_burn::<2, Int>(&ids, &device)
                .unwrap_err()
                .to_string()
                .contains("is a `Tensor<1, Int>`")
        );
        let long = HostTensor::from_vec(vec![1i64 << 40], [1]);
        match to_burn::<1, Int>(&long, &device) {
            Ok(kept) => assert_eq!(from_burn(kept).unwrap(), long),
            Err(error) => assert!(error.to_string().contains("too short"), "{error}"),
        }
        let fp8 = Case::new(DType::F32, |g| g.randn("x", [4]).to_dtype(DType::F8E4M3));
        assert!(
            fp8.outputs_of(&Burn::on(device)).unwrap_err().to_string().contains("has no f8e4m3")
        );
    }
}

#[test]
fn a_report_names_the_adapter() {
    let report = Case::new(DType::F32, |g| g.randn("x", [64]).sin()).run(&Burn::wgpu(), &rule!());
    let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        report.passed()
            && text.contains(if text.contains("llvmpipe") {
                "on wgpu, software"
            } else {
                "on wgpu"
            }),
        "{text}"
    );
}
