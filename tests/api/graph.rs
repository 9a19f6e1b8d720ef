//! The meaning of each operation, on values worked out by hand, and the errors of a graph function.

use crate::{assert_says, case, given, panic_of};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[track_caller]
fn gives(graph: impl FnOnce(&Graph) -> Expr, shape: &[usize], expected: &[f64]) {
    let case = case(DType::F64, graph);
    for output in [&case.eager()[0], &case.exact()[0]] {
        assert_eq!(output.shape(), shape);
        assert_parity!(output.to_f64_vec(), expected, rtol = 1e-6, allow_inconclusive);
    }
}

/// An input with the values 1, 2, 3 and so on.
fn counting(g: &Graph, name: &str, shape: &[usize]) -> Expr {
    g.sample(
        name,
        shape,
        Fill::values((1..=shape.iter().product::<usize>()).map(|x| x as f64).collect::<Vec<_>>()),
    )
}

#[test]
fn functions_have_pytorchs_values() {
    gives(|g| given(g, "x", &[0.5, 1.5, 2.5, -0.5]).round(), &[4], &[0.0, 2.0, 2.0, 0.0]);
    gives(|g| given(g, "x", &[1.0, -1.0, INF]).gelu(), &[3], &[0.8413447, -0.1586553, INF]);
    gives(|g| given(g, "x", &[1.0, -1.0]).gelu_tanh(), &[2], &[0.841192, -0.158808]);
    gives(|g| given(g, "x", &[1.0, -INF]).silu(), &[2], &[0.7310586, NAN]);
    gives(|g| given(g, "x", &[NAN, -1.0, 5.0]).clamp(0.0, 2.0), &[3], &[NAN, 0.0, 2.0]);
    gives(
        |g| given(g, "x", &[-2.0, -2.0, 0.0]).powf(given(g, "y", &[3.0, 0.5, 0.0])),
        &[3],
        &[-8.0, NAN, 1.0],
    );
    gives(|g| given(g, "x", &[-2.7, 2.7, NAN]).to_dtype(DType::I64), &[3], &[-2.0, 2.0, 0.0]);
    gives(|g| given(g, "x", &[1.0, NAN]).ne(1.0).where_cond(5.0, 6.0), &[2], &[6.0, 5.0]);
}

#[test]
fn reductions_have_pytorchs_values() {
    gives(|g| counting(g, "x", &[2, 3]).sum(0), &[3], &[5.0, 7.0, 9.0]);
    gives(|g| counting(g, "x", &[2, 3]).var_keepdim(-1, 1), &[2, 1], &[1.0, 1.0]);
    gives(|g| counting(g, "x", &[2, 2]).cumsum(0), &[2, 2], &[1.0, 2.0, 4.0, 6.0]);
    gives(|g| given(g, "x", &[1.0, NAN, 2.0]).max(0), &[], &[NAN]);
    gives(|g| given(g, "x", &[1.0, 7.0, 7.0]).argmax(0), &[], &[1.0]);
    gives(|g| given(g, "x", &[9.0, NAN, NAN]).argmax(0), &[], &[1.0]);
}

#[test]
fn layers_have_pytorchs_values() {
    gives(|g| given(g, "x", &[0.0, 3f64.ln(), -INF]).softmax(0), &[3], &[0.25, 0.75, 0.0]);
    gives(|g| given(g, "x", &[-INF, -INF]).log_softmax(0), &[2], &[NAN, NAN]);
    gives(
        |g| {
            given(g, "x", &[1.0, 3.0]).layer_norm(
                given(g, "w", &[2.0, 4.0]),
                given(g, "b", &[0.5, 0.5]),
                3.0,
            )
        },
        &[2],
        &[-0.5, 2.5],
    );
    gives(|g| given(g, "x", &[1.0, 7.0]).rms_norm(None, 0.0), &[2], &[0.2, 1.4]);
    gives(|g| counting(g, "a", &[2, 2]).matmul(counting(g, "b", &[2])), &[2], &[5.0, 11.0]);
    let conv = |g: &Graph| {
        counting(g, "x", &[1, 1, 2, 2]).conv2d(
            counting(g, "w", &[1, 1, 2, 2]),
            None,
            Conv::new().padding(1).stride(2),
        )
    };
    gives(conv, &[1, 1, 2, 2], &[4.0, 6.0, 6.0, 4.0]);
    gives(
        |g| counting(g, "x", &[2, 2]).avg_pool2d(Pool::new(2).padding(1)),
        &[2, 2],
        &[0.25, 0.5, 0.75, 1.0],
    );
    gives(
        |g| (-counting(g, "x", &[2, 2])).max_pool2d(Pool::new(2).padding(1)),
        &[2, 2],
        &[-1.0, -2.0, -3.0, -4.0],
    );
}

#[test]
fn shapes_move_elements_as_in_pytorch() {
    gives(
        |g| counting(g, "x", &[1, 2, 3]).permute([2, 0, 1]).flatten(1),
        &[3, 2],
        &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0],
    );
    gives(
        |g| counting(g, "x", &[2, 3]).narrow(1, 1, 1).pad(-1, 0, 1, 9.0),
        &[2, 2],
        &[2.0, 9.0, 5.0, 9.0],
    );
    let ids = |g: &Graph| g.input("ids", HostTensor::from_vec(vec![2i64, 0], [2]));
    gives(|g| counting(g, "x", &[2, 3]).index_select(ids(g), 1), &[2, 2], &[3.0, 1.0, 6.0, 4.0]);
}

#[test]
fn dtypes_promote_as_in_pytorch() {
    use DType::{BF16, Bool, F16, F32, F64, I64};
    let _ = case(F16, |g| {
        let x = g.randn("x", [2]);
        let [bf16, f64, ids, mask] = [BF16, F64, I64, Bool].map(|dtype| x.to_dtype(dtype));
        let results = [
            x * 0.1,
            x + bf16,
            x + f64,
            x + f64.sum(0),
            x * ids,
            x * mask,
            ids + 1.0,
            ids / ids,
            mask.sum(0),
            x.argmax(0),
        ];
        assert_eq!(results.map(Expr::dtype), [F16, F32, F64, F16, F16, F16, I64, F32, I64, I64]);
        x
    });
}

/// Asserts that each built-in variant that needs no GPU gives the `expected` outputs and passes.
#[track_caller]
fn assert_gives(case: &Case, expected: &[(DType, &[f64])]) {
    for backend in [&Eager as &dyn Backend, &Fused::cpu(), &Fused::gpu_emulated()] {
        let outputs = case.outputs_of(backend).unwrap();
        assert_eq!(outputs.len(), expected.len());
        for (output, &(dtype, values)) in outputs.iter().zip(expected) {
            assert_eq!((output.dtype(), &output.to_f64_vec()[..]), (dtype, values));
        }
        assert_says(&case.run(backend, &rule!()), Verdict::Pass, &[]);
    }
}

fn integers(g: &Graph, name: &str, values: &[i64]) -> Expr {
    g.input(name, HostTensor::from_vec(values.to_vec(), [values.len()]))
}

#[test]
fn a_factor_or_divisor_with_no_axes_keeps_its_range() {
    let case = case(DType::F16, |g| {
        let x = given(g, "x", &[40000.0, 40000.0]);
        let (sum, count) = (x.to_dtype(DType::F32).sum(0), integers(g, "n", &[80000]).sum(0));
        [x / sum, x / count, given(g, "y", &[0.25, 0.5]) * sum]
    });
    let halves = (DType::F16, &[0.5, 0.5][..]);
    assert_gives(&case, &[halves, halves, (DType::F16, &[20000.0, 40000.0])]);
}

#[test]
fn fractions_of_integers_are_f32_in_every_test() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let case = case(dtype, |g| {
            let ids = integers(g, "ids", &[4097, -3]);
            [ids * 0.5, ids / 2.0, ids / integers(g, "two", &[2]), (ids * ids).sqrt()]
        });
        let halves = (DType::F32, &[2048.5, -1.5][..]);
        assert_gives(&case, &[halves, halves, halves, (DType::F32, &[4097.0, 3.0])]);
    }
}

#[test]
fn arithmetic_on_masks_has_pytorchs_dtypes_in_every_test() {
    use DType::{F32, I64};
    for dtype in [DType::F16, DType::F64] {
        let case = case(dtype, |g| {
            let mask = integers(g, "ids", &[7, 0]).gt(0);
            [mask + 1, mask * 4097, mask & 3, mask * 0.5, mask / 2, mask.sqrt(), mask.maximum(0.5)]
        });
        let whole = [(I64, &[2.0, 1.0][..]), (I64, &[4097.0, 0.0]), (I64, &[1.0, 0.0])];
        let fractions =
            [(F32, &[0.5, 0.0][..]), (F32, &[0.5, 0.0]), (F32, &[1.0, 0.0]), (F32, &[1.0, 0.5])];
        assert_gives(&case, &[&whole[..], &fractions].concat());
    }
}

#[test]
fn products_of_integers_are_exact_and_wrap_as_their_dtype_does() {
    const DEPTH: usize = 300;
    let ranges = [DType::I8, DType::U8, DType::I32, DType::U32].map(|dtype| (dtype, 1 << 32));
    for (dtype, range) in ranges.into_iter().chain([(DType::I64, 1 << 16)]) {
        let case = case(DType::F16, |g| {
            let [a, b, bias] = [("a", [3, DEPTH]), ("b", [1, DEPTH]), ("bias", [1, 1])]
                .map(|(name, shape)| g.sample(name, shape, Fill::indices(range).dtype(dtype)));
            let convolved = a.unsqueeze(1).conv1d(b.unsqueeze(0), bias.squeeze(0), Conv::new());
            [a.matmul(b.squeeze(0)), convolved.flatten(0)]
        });
        let [a, b, bias] =
            ["a", "b", "bias"].map(|name| case.inputs()[name].to_dtype(DType::I64).to_vec::<i64>());
        let sums = |start: i64| {
            let dot = |row: &[i64]| {
                row.iter().zip(&b).fold(start, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)))
            };
            let low_bits =
                |sum: i64| if dtype == DType::I64 { sum as f64 } else { f64::from(sum as i32) };
            HostTensor::from_f64(a.chunks(DEPTH).map(dot).map(low_bits).collect(), [3], dtype)
        };
        assert_gives(
            &case,
            &[(dtype, &sums(0).to_f64_vec()), (dtype, &sums(bias[0]).to_f64_vec())],
        );
        for off_by in [-1, 1] {
            assert_says(&case.judge(&[sums(off_by), sums(bias[0])]), Verdict::Wrong, &[]);
        }
    }
    let beyond =
        case(DType::F16, |g| integers(g, "a", &[1 << 30]).matmul(integers(g, "b", &[1 << 30])));
    assert_says(&beyond.run(&Eager, &rule!()), Verdict::Error, &["beyond 2^53"]);

    let pooled =
        case(DType::F16, |g| integers(g, "x", &[1, 70001, -3, 5]).reshape([2, 2]).max_pool2d(2));
    assert_gives(&pooled, &[(DType::I64, &[70001.0])]);
}

#[test]
fn cross_entropy_finds_the_classes_by_the_shape_of_the_targets() {
    // With equal logits, the loss is the logarithm of the number of classes.
    let loss = |g: &Graph, logits: &[usize], targets: &[usize]| {
        g.sample("x", logits, Fill::constant(0.0)).cross_entropy(g.sample(
            "t",
            targets,
            Fill::indices(2),
        ))
    };
    gives(|g| loss(g, &[1, 3, 2], &[1, 2]), &[1, 2], &[3f64.ln(); 2]);
    gives(|g| loss(g, &[1, 3, 2], &[1, 3]), &[1, 3], &[2f64.ln(); 3]);
    let of_one_class = |g: &Graph| {
        g.randn("x", [2, 1, 1]).cross_entropy(integers(g, "t", &[0, 0]).reshape([2, 1]))
    };
    gives(of_one_class, &[2, 1], &[0.0; 2]);
    // PyTorch gives these values.
    let of_image = |g: &Graph| {
        let targets = integers(g, "t", &[0, 1, 1, -100, 0, 0]).reshape([1, 2, 3]);
        counting(g, "x", &[1, 2, 2, 3]).sqrt().cross_entropy(targets)
    };
    gives(of_image, &[1, 2, 3], &[1.82211147, 0.21762172, 0.24795959, 0.0, 1.37278341, 1.32396476]);

    let both_fit = [
        panic_of(|| case(DType::F32, |g| loss(g, &[2, 3, 3], &[2, 3]))),
        panic_of(|| {
            case(DType::F32, |g| g.randn("x", [2, 3, 4]).cross_entropy(g.randn("p", [2, 3, 4])))
        }),
    ];
    for message in both_fit {
        assert!(
            message.contains("axis 1, where PyTorch has them, or on the last axis"),
            "{message}"
        );
    }
    let message = panic_of(|| case(DType::F32, |g| loss(g, &[2, 3, 4], &[3, 4])));
    assert!(message.contains("without the axis of classes"), "{message}");
}

#[test]
fn powers_of_two_integer_tensors_are_exact_integers() {
    let case = case(DType::F16, |g| {
        let base = integers(g, "base", &[3, -2, 1, -1, -1, 0, 0, 5, 3, -1]);
        let exponent = integers(g, "exponent", &[2, 3, -1, -3, -2, 0, -1, -1, 33, 1001]);
        let few = base.narrow(0, 0, 2);
        [base.powf(exponent), few.powf(5.0), few.powf(0.0)]
    });
    let powers = [9.0, -8.0, 1.0, -1.0, 1.0, 1.0, 0.0, 0.0, 5559060566555523.0, -1.0];
    assert_gives(
        &case,
        &[(DType::I64, &powers), (DType::F32, &[243.0, -32.0]), (DType::F32, &[1.0, 1.0])],
    );
    let mut off_by_one = case.eager().to_vec();
    off_by_one[0] =
        HostTensor::from_f64(powers.map(|x| x + f64::from(x > 1e15)).to_vec(), [10], DType::I64);
    assert_says(&case.judge(&off_by_one), Verdict::Wrong, &[]);

    let beyond = crate::case(DType::F32, |g| integers(g, "a", &[2]).powf(integers(g, "b", &[64])));
    assert_says(&beyond.run(&Eager, &rule!()), Verdict::Error, &["beyond 2^53"]);
}

#[test]
fn one_axis_too_many_is_named_as_the_cause() {
    let message =
        |change: fn(Expr) -> Expr| panic_of(|| case(DType::F32, |g| change(g.randn("x", [1; 16]))));
    assert!(message(|x| x.unsqueeze(0)).contains("would have more than 16 axes"));
    assert!(message(|x| x.reshape([1; 17])).contains("has more than 16 axes"));
}

#[test]
fn tracing_and_finding_inputs_takes_time_in_step_with_their_number() {
    let seconds = |count: usize| {
        let names: Vec<String> = (0..count).map(|at| format!("x{at}")).collect();
        let start = std::time::Instant::now();
        let case = case(DType::F32, |g| {
            let input = |name: &String| (g.randn(name, [1]) * g.scalar(name, 2.0)).named("y");
            names.iter().map(input).collect::<Vec<_>>()
        });
        assert!(
            names
                .iter()
                .all(|name| case.inputs()[name].len() == 1 && case.inputs().scalar(name) == 2.0)
        );
        start.elapsed().as_secs_f64()
    };
    // With a quadratic search, 30 times as many inputs would take 900 times as long.
    let (few, many) = (seconds(1000), seconds(30_000));
    assert!(many < 200.0 * few, "{few} s and {many} s");
}

#[test]
fn eager_rounds_after_each_operation_and_exact_does_not() {
    let case = case(DType::BF16, |g| given(g, "x", &[1.0]) + 256.0 - 256.0);
    assert_eq!(
        (case.eager()[0].to_f64_vec(), case.exact()[0].to_f64_vec()),
        (vec![0.0], vec![1.0])
    );
}

#[test]
fn a_shape_error_names_both_shapes() {
    type Misfit = fn(Expr, Expr) -> Expr;
    let misfits: [Misfit; 6] = [
        |a, b| a + b,
        |a, b| a.matmul(b),
        |a, b| Expr::cat(&[a, b], 0),
        |a, b| a.rms_norm(b, 0.0),
        |a, b| a.reshape(b.shape()),
        |a, b| a.broadcast_as(b.shape()),
    ];
    for misfit in misfits {
        let message =
            panic_of(|| case(DType::F32, |g| misfit(g.randn("a", [2, 3]), g.randn("b", [4, 5]))));
        assert!(message.contains("[2, 3]") && message.contains("[4, 5]"), "{message}");
    }
}

#[test]
fn two_inputs_of_one_name_give_both_places() {
    let line = line!();
    let first = |g: &Graph| g.randn("x", [1]);
    let message = panic_of(|| case(DType::F32, |g| first(g) + g.randn("x", [1])));
    assert!(
        [1, 2].iter().all(|below| message.contains(&format!("graph.rs:{}:", line + below))),
        "{message}"
    );
}

#[test]
fn an_expr_cannot_leave_its_graph() {
    let mut kept = None;
    let _ = case(DType::F32, |g| *kept.insert(g.randn("x", [1])));
    assert!(panic_of(|| kept.unwrap().exp()).contains("inside its own graph function"));
    assert!(
        panic_of(|| case(DType::F32, |g| g.randn("x", [1]) + kept.unwrap()))
            .contains("inside its own graph function")
    );
}

#[test]
fn an_impossible_shape_is_refused_before_any_memory_is_taken() {
    assert!(
        panic_of(|| case(DType::F32, |g| g.randn("x", [usize::MAX, 2])))
            .contains("beyond the limit")
    );
    assert!(
        panic_of(|| case(DType::F32, |g| g.randn("x", [1]).broadcast_as([1 << 39])))
            .contains("GiB of memory")
    );
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let case = case(DType::F32, |g| {
        g.randn("x", [3]).index_select(g.input("ids", HostTensor::from_vec(vec![3i64], [1])), 0)
    });
    assert_says(
        &case.run(&Eager, &rule!()),
        Verdict::Error,
        &["index 3 is outside an axis of size 3"],
    );
}

#[test]
fn a_closure_with_a_large_result_is_the_reference_for_all_of_it() {
    let cubes = |x: &HostTensor| Vec::from_iter(x.to_f64_vec().iter().map(|x| x.powi(3)));
    for len in [256, 257, 20_000] {
        let case = case(DType::F32, |g| {
            Expr::custom("cube", &[g.randn("x", [len])], [len], move |x| cubes(&x[0]))
        });
        let mut values = cubes(&case.inputs()["x"]);
        assert_eq!(case.exact()[0].to_f64_vec(), values);
        let judge = |values: &[f64]| {
            case.judge(&[HostTensor::from_f64(values.to_vec(), [len], DType::F32)])
        };
        assert_says(&judge(&values), Verdict::Pass, &[]);
        values[len - 1] = 0.0;
        assert_says(&judge(&values), Verdict::Wrong, &[]);
    }
}

#[test]
fn a_closure_is_a_reference_for_kernels_and_is_never_compiled() {
    let product = |operands: &[HostTensor]| {
        operands[0].as_slice::<f64>().chunks(50).map(|row| row.iter().product()).collect()
    };
    let case = case(DType::F32, |g| {
        Expr::custom("prod", &[g.sample("x", [8, 50], Fill::uniform(0.5, 1.5))], [8], product)
    });
    let first = |count| {
        case.inputs()
            .slice::<f32>("x")
            .chunks(50)
            .map(|row| row[..count].iter().product())
            .collect()
    };
    assert_says(&case.judge(&[HostTensor::from_vec::<f32>(first(50), [8])]), Verdict::Pass, &[]);
    assert_says(&case.judge(&[HostTensor::from_vec::<f32>(first(49), [8])]), Verdict::Wrong, &[]);
    assert_says(
        &case.run(&tensor_parity::Fused::cpu(), &rule!()),
        Verdict::Error,
        &["`prod`", "`variants(eager)`"],
    );
}

#[test]
fn an_integer_beyond_2_to_the_53_is_an_error() {
    let case =
        case(DType::F32, |g| g.input("x", HostTensor::from_vec(vec![1i64 << 30], [1])).sqr());
    assert_says(
        &case.run(&Eager, &rule!()),
        Verdict::Error,
        &["sqr (tests/api/graph.rs:", "beyond 2^53"],
    );
}
