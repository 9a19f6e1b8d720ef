//! Which setting wins among modules, test attributes and kernels. The kernels `one` and `three` are
//! off by that many ulp.

use tensor_parity::prelude::*;

fn off_by(inputs: &Inputs, steps: u32) -> HostTensor {
    let (x, shift) = (&inputs["x"], if inputs["x"].dtype() == DType::BF16 { 16 } else { 0 });
    HostTensor::from_f32(
        x.to_f32_vec().iter().map(|x| f32::from_bits(x.to_bits() + (steps << shift))).collect(),
        x.shape(),
        x.dtype(),
    )
}

fn one(inputs: &Inputs) -> HostTensor {
    off_by(inputs, 1)
}

fn three(inputs: &Inputs) -> HostTensor {
    off_by(inputs, 3)
}

fn x(g: &Graph) -> Expr {
    g.sample("x", [16], Fill::uniform(1.0, 2.0))
}

mod outer {
    use super::*;

    tolerance!(f32(ulp = 4), nonfinite = forbid);

    #[parity_test(variants(), kernels(three))]
    fn the_module_sets_the_rule(g: &Graph) -> Expr {
        x(g)
    }

    #[parity_test(dtypes(bf16), variants(), kernels(one(should_fail = wrong)))]
    fn a_dtype_with_no_rule_gets_the_budget(g: &Graph) -> Expr {
        x(g)
    }

    #[parity_test(budget, variants(), kernels(one(should_fail = wrong), three(ulp = 3)))]
    fn the_attribute_beats_the_module_and_the_kernel_beats_both(g: &Graph) -> Expr {
        x(g)
    }

    mod inner {
        use super::*;

        tolerance!(atol = 2e-7);
        tolerance!(bf16(ulp = 3));

        #[parity_test(variants(), kernels(one, three(should_fail = wrong)))]
        fn a_nearer_rule_is_taken_whole(g: &Graph) -> Expr {
            x(g)
        }

        #[parity_test(dtypes(bf16), variants(), kernels(three))]
        fn a_dtypes_own_rule_beats_the_general_one(g: &Graph) -> Expr {
            x(g)
        }

        #[parity_test(variants(eager), should_fail = nonfinite)]
        fn other_settings_are_inherited(g: &Graph) -> Expr {
            g.sample("x", [2], Fill::values([1.0, f64::INFINITY]))
        }
    }
}

/// This module's name starts with `outer`, but it must not inherit that module's settings.
mod outermost {
    use super::*;

    #[parity_test(variants(), kernels(one(should_fail = wrong)))]
    fn a_sibling_is_not_touched(g: &Graph) -> Expr {
        x(g)
    }
}

mod checked {
    use super::*;

    #[parity_check]
    fn is_positive(run: &Run) -> Result<(), String> {
        let is_positive = run.outputs()[0].to_f64_vec().iter().all(|&x| x > 0.0);
        if is_positive { Ok(()) } else { Err(format!("{} gave a negative value", run.variant())) }
    }

    #[parity_test(variants(eager, fused_cpu))]
    fn a_check_that_holds(g: &Graph) -> Expr {
        x(g)
    }

    mod below {
        use super::*;

        #[parity_test(variants(eager, fused_cpu), should_fail = check)]
        fn a_check_reaches_inner_modules(g: &Graph) -> Expr {
            -x(g)
        }
    }
}

#[parity_test(variants(eager))]
fn a_check_does_not_reach_outer_modules(g: &Graph) -> Expr {
    -x(g)
}

#[parity_test(dtypes(f16, bf16, f32, f64), variants(), kernels(scaled<T>))]
fn one_kernel_serves_every_float_type(g: &Graph) -> Expr {
    x(g) * g.scalar("scale", 0.75)
}

fn scaled<T: Float>(inputs: &Inputs) -> Output<T> {
    let (mut y, scale) = (inputs.output(0), T::from_f64(inputs.scalar("scale")));
    y.iter_mut().zip(inputs.slice::<T>("x")).for_each(|(y, &x)| *y = x * scale);
    y
}
