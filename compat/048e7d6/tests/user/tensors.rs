//! Tensors, dtypes and errors. `tensor-parity` re-exports them, which hides them from
//! cargo-semver-checks.

use crate::{FLOATS, implements, stored};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};
use tensor_parity::approx::{self, AbsDiffEq, RelativeEq, UlpsEq};
use tensor_parity::half::{bf16, f16};
use tensor_parity::{DType, Element, Error, Float, HostTensor};

implements! {
    HostTensor => [Clone, Debug, PartialEq, AbsDiffEq<Epsilon = f64>, RelativeEq, UlpsEq];
    DType => [Copy, Debug, Display, Eq, Hash];
    Error => [Clone, Debug, Display, Eq, std::error::Error];
    f16, bf16, f32, f64 => [Element, Float];
    bool, i64 => [Element];
}

#[test]
fn dtypes_keep_their_numbers_names_and_sizes() {
    const IN_A_CONSTANT: (usize, bool) = (DType::F16.size(), DType::F16.is_float());
    assert_eq!(IN_A_CONSTANT, (2, true));
    let all = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::Bool, DType::I64];
    assert_eq!(all.map(|dtype| dtype as u8), [0, 1, 2, 3, 4, 5]);
    assert_eq!(all.map(|dtype| dtype.to_string()), ["f16", "bf16", "f32", "f64", "bool", "i64"]);
    assert_eq!(all.map(DType::size), [2, 2, 4, 8, 1, 8]);
    assert_eq!(all.map(DType::is_float), [true, true, true, true, false, false]);
}

#[test]
fn elements_convert_from_and_to_floats() {
    fn converted<T: Element>() -> (DType, f64, f32, f64) {
        fn shared<T: Copy + Default + Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() -> T {
            T::default()
        }
        (T::DTYPE, T::from_f64(2.5).to_f64(), T::from_f32(257.0).to_f32(), shared::<T>().to_f64())
    }
    assert_eq!(converted::<f16>(), (DType::F16, 2.5, 257.0, 0.0));
    assert_eq!(converted::<bf16>(), (DType::BF16, 2.5, 256.0, 0.0));
    assert_eq!(converted::<f32>(), (DType::F32, 2.5, 257.0, 0.0));
    assert_eq!(converted::<f64>(), (DType::F64, 2.5, 257.0, 0.0));
    assert_eq!(converted::<bool>(), (DType::Bool, 1.0, 1.0, 0.0));
    assert_eq!(converted::<i64>(), (DType::I64, 2.0, 257.0, 0.0));
}

#[test]
fn a_float_has_arithmetic_and_an_order() {
    fn formula<T: Float>() -> (String, bool) {
        let (a, b) = (T::from_f32(3.0), T::from_f32(2.0));
        (format!("{:?}", -(a + b) * (a - b) / b), b < a)
    }
    for found in [formula::<f16>(), formula::<bf16>(), formula::<f32>(), formula::<f64>()] {
        assert_eq!(found, ("-2.5".to_owned(), true));
    }
}

#[test]
fn a_tensor_tells_its_layout_and_its_values() {
    let values = [1i64, 2, 3, 4, 5, 6];
    let x = HostTensor::from_vec::<i64>(values.to_vec(), [2, 3]);
    let layout: (&[usize], &[usize], usize) = (x.shape(), x.strides(), x.offset());
    assert_eq!(layout, (&[2, 3][..], &[3, 1][..], 0));
    assert_eq!((x.dtype(), x.len(), x.is_empty(), x.is_contiguous()), (DType::I64, 6, false, true));
    let views: [&[i64]; 2] = [x.as_slice::<i64>(), x.storage::<i64>()];
    assert_eq!(views, [&values; 2]);
    let copies: (Vec<i64>, Vec<f32>, Vec<f64>) =
        (x.to_vec::<i64>(), x.to_f32_vec(), x.to_f64_vec());
    assert_eq!((copies.0[5], copies.1[5], copies.2[5]), (6, 6.0, 6.0));
    assert!(HostTensor::from_vec(Vec::<bool>::new(), vec![3, 0]).is_empty());
}

#[test]
fn a_tensor_is_rounded_to_its_dtype() {
    let shape: &[usize] = &[2];
    for (dtype, rounded) in FLOATS.into_iter().zip([2048.0, 2048.0, 2049.0, 2049.0]) {
        let x = HostTensor::from_f32(vec![1.0, 2049.0], shape, dtype);
        assert_eq!(x, HostTensor::from_f64(vec![1.0, rounded], shape, dtype));
        assert_eq!((x.dtype(), x.to_f64_vec()), (dtype, vec![1.0, rounded]));
    }
}

#[test]
fn a_tensor_panics_at_the_wrong_count_or_type() {
    assert!(catch_unwind(|| HostTensor::from_vec(vec![1f32], [2])).is_err());
    assert!(catch_unwind(|| HostTensor::from_vec(vec![1f32], [1]).to_vec::<f64>()).is_err());
}

#[test]
fn tensors_compare_exactly_and_through_approx() {
    let of = |x: f32| HostTensor::from_f32(vec![x, 3.0], [2], DType::BF16);
    assert_ne!(of(1.0), of(1.008));
    assert_ne!(of(f32::NAN), of(f32::NAN));
    approx::assert_ulps_eq!(of(1.0), of(1.008), max_ulps = 1);
    approx::assert_ulps_ne!(of(1.0), of(1.016), max_ulps = 1);
    approx::assert_abs_diff_eq!(of(1.0), of(1.008), epsilon = 0.01);
    approx::assert_abs_diff_ne!(of(1.0), of(1.008));
    approx::assert_relative_eq!(of(1.0), of(1.008), max_relative = 0.01);
    approx::assert_relative_ne!(of(1.0), of(1.008));
}

#[test]
fn tensors_are_saved_and_loaded_by_name() -> Result<(), Error> {
    let folder = tempfile::tempdir().unwrap();
    let (one, two) = (folder.path().join("one"), folder.path().join("two"));
    let x = HostTensor::from_vec(vec![f16::ONE, f16::MAX], [1, 2]);
    let mask = HostTensor::from_vec(vec![true], []);
    HostTensor::save_named(&one, [("x", &x)])?;
    HostTensor::save_named(two.to_str().unwrap(), vec![("x", &x), ("mask", &mask)])?;
    assert_eq!(HostTensor::load(one)?, x);
    assert_eq!(HostTensor::load_named(&two, "mask")?, mask);
    assert!(HostTensor::load(&two).is_err());
    assert!(HostTensor::load_named(&two, "y").is_err());
    Ok(())
}

#[test]
fn numpys_files_load() -> Result<(), Error> {
    let x = HostTensor::from_vec(vec![0f32, 0.5, 1.0, 1.5, 2.0, 2.5], [2, 3]);
    assert_eq!(HostTensor::load(stored("numpy.npy"))?, x);
    assert_eq!(HostTensor::load_named(stored("numpy.npz"), "x")?, x);
    let ids = HostTensor::load_named(stored("numpy.npz"), "ids")?;
    assert_eq!(ids, HostTensor::from_vec(vec![3i64, -1], [2]));
    Ok(())
}

#[test]
fn an_error_is_its_message_and_knows_a_memory_fault() {
    let (plain, fault) = (Error::new(format_args!("tile {}", 3)), Error::memory_fault("tile 3"));
    assert_eq!(format!("{plain}, {plain:?}, {fault}"), "tile 3, tile 3, tile 3");
    assert_eq!((plain.is_memory_fault(), fault.is_memory_fault()), (false, true));
    assert_eq!(plain, Error::new("tile 3"));
    assert_ne!(plain, fault);
}
