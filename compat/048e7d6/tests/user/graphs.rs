//! Each operation's values, and the form in which a backend finds it. `graph` is re-exported, which
//! hides it from cargo-semver-checks.

use crate::{given, implements};
use std::fmt::Debug;
use std::hash::Hash;
use std::panic::Location;
use tensor_parity::graph::{Binary, Compare, Custom, Node, Op, Program, Reduction, Unary, Window};
use tensor_parity::prelude::*;
use tensor_parity::{GraphOutputs, Operand, Pass, Sides};

implements! {
    Program, Node, Op, Custom => [Clone, Debug, PartialEq];
    Unary, Binary, Compare, Reduction, Pass => [Copy, Debug, Eq, Hash];
    Window => [Copy, Debug, Eq];
    Expr, Operand, Sides, Conv, Pool => [Copy, Debug];
    Fill => [Clone, Debug];
    Graph => [Debug];
}

/// Checks a graph of `x`, which is `[[1, 2, 4], [8, 5, 2]]`, and that it has this operation.
#[track_caller]
fn check(
    graph: impl FnOnce(&Graph, Expr) -> Expr,
    op: Op,
    name: &str,
    shape: &[usize],
    values: &[f64],
) {
    let x = Fill::values([1.0, 2.0, 4.0, 8.0, 5.0, 2.0]);
    let case = Case::new(DType::F64, |g| graph(g, g.sample("x", [2, 3], x)));
    let nodes = case.program().nodes();
    assert!(nodes.iter().any(|node| *node.op() == op), "{op:?} is not in {nodes:#?}");
    assert_eq!(op.name(), name);
    for found in [&case.eager()[0], &case.exact()[0]] {
        assert_eq!(found.shape(), shape);
        assert_parity!(found.to_f64_vec(), values, atol = 1e-6);
    }
}

#[test]
fn functions_of_one_element_keep_their_values_and_names() {
    type Method = fn(Expr) -> Expr;
    let x = 2.5f64;
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let functions: [(Method, Unary, &str, f64); 20] = [
        (|x| -x, Unary::Neg, "neg", -x),
        (Expr::abs, Unary::Abs, "abs", x),
        (Expr::sqr, Unary::Sqr, "sqr", x * x),
        (Expr::sqrt, Unary::Sqrt, "sqrt", x.sqrt()),
        (Expr::rsqrt, Unary::Rsqrt, "rsqrt", 1.0 / x.sqrt()),
        (Expr::recip, Unary::Recip, "recip", 0.4),
        (Expr::exp, Unary::Exp, "exp", x.exp()),
        (Expr::log, Unary::Log, "log", x.ln()),
        (Expr::sin, Unary::Sin, "sin", x.sin()),
        (Expr::cos, Unary::Cos, "cos", x.cos()),
        (Expr::tanh, Unary::Tanh, "tanh", x.tanh()),
        (Expr::erf, Unary::Erf, "erf", 0.999_593_05),
        (Expr::sigmoid, Unary::Sigmoid, "sigmoid", sigmoid),
        (Expr::relu, Unary::Relu, "relu", x),
        (Expr::silu, Unary::Silu, "silu", x * sigmoid),
        (Expr::gelu, Unary::Gelu, "gelu", 2.484_475_84),
        (Expr::gelu_tanh, Unary::GeluTanh, "gelu_tanh", 2.484_915_73),
        (Expr::floor, Unary::Floor, "floor", 2.0),
        (Expr::ceil, Unary::Ceil, "ceil", 3.0),
        (Expr::round, Unary::Round, "round", 2.0),
    ];
    for (at, (method, function, name, value)) in functions.into_iter().enumerate() {
        assert_eq!((function as usize, Unary::ALL[at], function.name()), (at, function, name));
        check(|g, _| method(given(g, "y", &[x])), Op::Unary(function), name, &[1], &[value]);
    }
}

#[test]
fn functions_of_two_elements_keep_their_values_and_names() {
    type Method = fn(Expr, Expr) -> Expr;
    let functions: [(Method, Binary, &str, f64); 7] = [
        (|a, b| a + b, Binary::Add, "add", 5.0),
        (|a, b| a - b, Binary::Sub, "sub", 1.0),
        (|a, b| a * b, Binary::Mul, "mul", 6.0),
        (|a, b| a / b, Binary::Div, "div", 1.5),
        (Expr::maximum, Binary::Maximum, "maximum", 3.0),
        (Expr::minimum, Binary::Minimum, "minimum", 2.0),
        (Expr::powf, Binary::Pow, "powf", 9.0),
    ];
    for (at, (method, function, name, value)) in functions.into_iter().enumerate() {
        assert_eq!((function as usize, Binary::ALL[at], function.name()), (at, function, name));
        let graph = |g: &Graph, _| method(given(g, "a", &[3.0]), given(g, "b", &[2.0]));
        check(graph, Op::Binary(function), name, &[1], &[value]);
    }
}

#[test]
fn comparisons_keep_their_values_and_names() {
    type Method = fn(Expr, f64) -> Expr;
    let relations: [(Method, Compare, &str, [f64; 3]); 6] = [
        (Expr::eq, Compare::Eq, "eq", [0.0, 1.0, 0.0]),
        (Expr::ne, Compare::Ne, "ne", [1.0, 0.0, 1.0]),
        (Expr::lt, Compare::Lt, "lt", [1.0, 0.0, 0.0]),
        (Expr::le, Compare::Le, "le", [1.0, 1.0, 0.0]),
        (Expr::gt, Compare::Gt, "gt", [0.0, 0.0, 1.0]),
        (Expr::ge, Compare::Ge, "ge", [0.0, 1.0, 1.0]),
    ];
    for (at, (method, relation, name, mask)) in relations.into_iter().enumerate() {
        assert_eq!((relation as usize, Compare::ALL[at], relation.name()), (at, relation, name));
        check(|_, x| method(x.narrow(0, 0, 1), 2.0), Op::Compare(relation), name, &[1, 3], &mask);
    }
}

#[test]
fn passes_keep_their_names() {
    const IN_CONSTANTS: [&str; 4] =
        [Pass::Fma.name(), Unary::Exp.name(), Binary::Add.name(), Compare::Eq.name()];
    assert_eq!(IN_CONSTANTS, ["fma", "exp", "add", "eq"]);
    let passes = [
        (Pass::Elementwise, "elementwise"),
        (Pass::Reduction, "reduction"),
        (Pass::Addmm, "addmm"),
        (Pass::Horizontal, "horizontal"),
        (Pass::Fma, "fma"),
        (Pass::DropCasts, "drop_casts"),
        (Pass::OnePassVariance, "one_pass_variance"),
        (Pass::Tf32, "tf32"),
    ];
    let all: &'static [Pass] = Pass::ALL;
    for (at, (pass, name)) in passes.into_iter().enumerate() {
        assert_eq!((pass as usize, all[at], pass.name()), (at, pass, name));
    }
}

#[test]
fn scalars_masks_and_casts_keep_their_values() {
    let x = [1.0, 2.0, 4.0, 8.0, 5.0, 2.0];
    let each = |function: fn(f64) -> f64| x.map(function);
    check(|_, x| x, Op::Input(0), "input", &[2, 3], &x);
    let on_the_left = each(|x| 8.0 / (1.0 + 2.0 * (9.0 - x)));
    check(|_, x| 8.0 / (1.0 + 2.0 * (9.0 - x)), Op::Scalar(9.0), "scalar", &[2, 3], &on_the_left);
    let on_the_right = each(|x| ((x - 9.0) * 2.0 + 1.0) / 8.0);
    check(|_, x| ((x - 9.0) * 2.0 + 1.0) / 8.0, Op::Scalar(9.0), "scalar", &[2, 3], &on_the_right);
    let clamped = each(|x| x.clamp(2.0, 5.0));
    check(|_, x| x.clamp(2.0, 5.0), Op::Binary(Binary::Maximum), "maximum", &[2, 3], &clamped);
    let picked = |_: &Graph, x: Expr| x.gt(4.0).where_cond(Operand::from(x), Operand::from(-1.0));
    check(picked, Op::Where, "where_cond", &[2, 3], &[-1.0, -1.0, -1.0, 8.0, 5.0, -1.0]);
    let halves = each(|x| (x / 2.0).trunc());
    check(|_, x| (x / 2.0).to_dtype(DType::I64), Op::Cast, "to_dtype", &[2, 3], &halves);
}

#[test]
fn reductions_keep_their_values_with_and_without_their_axis() {
    type Method = fn(Expr, isize) -> Expr;
    let var = Reduction::Var { correction: 1 };
    let reductions: [(Method, Method, Reduction, &str, [f64; 2]); 6] = [
        (Expr::sum, Expr::sum_keepdim, Reduction::Sum, "sum", [7.0, 15.0]),
        (Expr::mean, Expr::mean_keepdim, Reduction::Mean, "mean", [7.0 / 3.0, 5.0]),
        (Expr::max, Expr::max_keepdim, Reduction::Max, "max", [4.0, 8.0]),
        (Expr::min, Expr::min_keepdim, Reduction::Min, "min", [1.0, 2.0]),
        (Expr::argmax, Expr::argmax_keepdim, Reduction::Argmax, "argmax", [2.0, 0.0]),
        (|x, at| x.var(at, 1), |x, at| x.var_keepdim(at, 1), var, "var", [7.0 / 3.0, 9.0]),
    ];
    for (dropping, keeping, kind, name, values) in reductions {
        check(|_, x| dropping(x, -1), Op::Reduce { kind, axis: 1 }, name, &[2], &values);
        check(|_, x| keeping(x, 1), Op::Reduce { kind, axis: 1 }, name, &[2, 1], &values);
    }
    let sums = [1.0, 3.0, 7.0, 8.0, 13.0, 15.0];
    check(|_, x| x.cumsum(-1), Op::Cumsum { axis: 1 }, "cumsum", &[2, 3], &sums);
}

#[test]
fn layers_keep_their_values() {
    let logits = |g: &Graph| given(g, "y", &[0.0, 3f64.ln()]);
    let softmax = |log| Op::Softmax { axis: 0, log };
    check(|g, _| logits(g).softmax(0), softmax(false), "softmax", &[2], &[0.25, 0.75]);
    let logarithms = [0.25f64.ln(), 0.75f64.ln()];
    check(|g, _| logits(g).log_softmax(-1), softmax(true), "log_softmax", &[2], &logarithms);

    let (y, w) = (|g: &Graph| given(g, "y", &[1.0, 7.0]), |g: &Graph| given(g, "w", &[2.0, 4.0]));
    let norm = |centered, eps, weight, bias| Op::Norm { centered, eps, weight, bias };
    let affine = |g: &Graph, _| y(g).layer_norm(w(g), Some(given(g, "b", &[1.0, 1.0])), 7.0);
    check(affine, norm(true, 7.0, true, true), "layer_norm", &[2], &[-0.5, 4.0]);
    let bare = |g: &Graph, _| y(g).layer_norm(None, None, 0.0);
    check(bare, norm(true, 0.0, false, false), "layer_norm", &[2], &[-1.0, 1.0]);
    let scaled = |g: &Graph, _| y(g).rms_norm(w(g), 0.0);
    check(scaled, norm(false, 0.0, true, false), "rms_norm", &[2], &[0.4, 5.6]);

    let products = [21.0, 26.0, 26.0, 93.0];
    check(|_, x| x.matmul(x.transpose(0, 1)), Op::Matmul, "matmul", &[2, 2], &products);
}

#[test]
fn windows_keep_their_values() {
    let image = |x: Expr| x.reshape([1, 1, 2, 3]);
    let ones = |g: &Graph| g.sample("w", [1, 1, 2, 2], Fill::constant(1.0));
    let window = Window { size: [2, 2], stride: [1, 1], padding: [0, 0], dilation: [1, 1] };
    let plain = |g: &Graph, x| image(x).conv2d(ones(g), None, Conv::default());
    check(plain, Op::Conv2d { window, groups: 1 }, "conv2d", &[1, 1, 1, 2], &[16.0, 13.0]);

    let options = Conv::new().stride(2).padding([1, 0]).dilation(Sides::from([1, 2])).groups(1);
    let wide = Window { stride: [2, 2], padding: [1, 0], dilation: [1, 2], ..window };
    let biased = |g: &Graph, x| image(x).conv2d(ones(g), given(g, "b", &[1.0]), options);
    check(biased, Op::Conv2d { window: wide, groups: 1 }, "conv2d", &[1, 1, 2, 1], &[6.0, 11.0]);
    assert_eq!((wide.positions([2, 3]), wide.positions([2, 2])), (Some([2, 1]), None));

    let (pool, shape) = (Pool::new(2).stride(Sides::from(1)).padding(0), [1, 1, 1, 2]);
    check(
        |_, x| image(x).max_pool2d(pool),
        Op::MaxPool2d(window),
        "max_pool2d",
        &shape,
        &[8.0, 5.0],
    );
    let apart = Op::AvgPool2d(Window { stride: [2, 2], ..window });
    check(|_, x| image(x).avg_pool2d(2), apart, "avg_pool2d", &[1, 1, 1, 1], &[4.0]);
}

#[test]
fn movements_keep_their_values() {
    let (x, turned) = ([1.0, 2.0, 4.0, 8.0, 5.0, 2.0], [1.0, 8.0, 2.0, 5.0, 4.0, 2.0]);
    check(|_, x| x.reshape([3, 2]), Op::Reshape, "reshape", &[3, 2], &x);
    check(|_, x| x.flatten(0), Op::Reshape, "reshape", &[6], &x);
    check(|_, x| x.unsqueeze(0).unsqueeze(-1).squeeze(0), Op::Reshape, "reshape", &[2, 3, 1], &x);
    let permute = || Op::Permute { order: vec![1, 0] };
    check(|_, x| x.transpose(0, -1), permute(), "permute", &[3, 2], &turned);
    check(|_, x| x.permute([-1, 0]), permute(), "permute", &[3, 2], &turned);
    let twice = [x, x].concat();
    check(|_, x| x.broadcast_as([2, 2, 3]), Op::Broadcast, "broadcast_as", &[2, 2, 3], &twice);
    check(|_, x| Expr::cat(&[x, x], 0), Op::Cat { axis: 0 }, "cat", &[4, 3], &twice);
    check(
        |_, x| x.narrow(-1, 1, 1),
        Op::Narrow { axis: 1, start: 1 },
        "narrow",
        &[2, 1],
        &[2.0, 5.0],
    );
    let (pad, padded) = (Op::Pad { axis: 0, before: 1, value: 9.0 }, [&[9.0; 3], &x[..]].concat());
    check(|_, x| x.pad(0, 1, 0, 9.0), pad, "pad", &[3, 3], &padded);
    let ids = |g: &Graph| g.input("ids", HostTensor::from_vec(vec![2i64], [1]));
    let select = Op::IndexSelect { axis: 1 };
    check(|g, x| x.index_select(ids(g), 1), select, "index_select", &[2, 1], &[4.0, 2.0]);
}

#[test]
fn a_closure_defines_an_operation() {
    let case = Case::new(DType::F32, |g| {
        let x = given(g, "x", &[1.0, 2.0]);
        let total = |operands: &[HostTensor]| vec![operands[0].as_slice::<f64>().iter().sum()];
        (x.map("cube", |x| x * x * x), Expr::custom("total", &[x], [1], total))
    });
    assert_eq!(case.eager()[0].to_f64_vec(), [1.0, 8.0]);
    assert_eq!(case.eager()[1].to_f64_vec(), [3.0]);
    let [cube, total] = [0, 1].map(|at| &case.program().nodes()[case.program().outputs()[at]]);
    assert_eq!(
        (cube.name(), total.name(), cube.op().name()),
        (Some("cube"), Some("total"), "custom")
    );
    let (Op::Custom(a), Op::Custom(b)) = (cube.op(), total.op()) else { panic!("{cube:?}") };
    assert!(Custom::clone(a) == *a && a != b);
}

#[test]
fn a_graph_function_sees_its_seed_dtypes_and_shapes() {
    let case = Case::with_seed(DType::BF16, 7, |g| {
        let (x, half) = (g.randn("x", [2, 3]), g.randn("y", [3]).to_dtype(DType::F16));
        assert_eq!((g.dtype(), g.seed(), g.scalar("eps", 0.5)), (DType::BF16, 7, 0.5));
        assert_eq!((x.shape(), x.dim(-1)), (vec![2, 3], 3));
        [x * 2.0, x + half, x.gt(0.0), x.gt(0.0).sum(0), x.argmax(0)]
    });
    let dtypes: Vec<DType> = case.eager().iter().map(HostTensor::dtype).collect();
    assert_eq!(dtypes, [DType::BF16, DType::F32, DType::Bool, DType::I64, DType::I64]);
}

/// A kernel must return the graph's dtype, so each test of such a graph depends on this.
#[test]
fn integers_become_f32_where_a_result_has_fractions() {
    let case = Case::new(DType::F32, |g| {
        let ids = g.sample("ids", [4], Fill::indices(9));
        [ids * 0.5, ids / 2.0, ids.sqrt(), ids.powf(2.0)]
    });
    let dtypes: Vec<DType> = case.eager().iter().map(HostTensor::dtype).collect();
    assert_eq!(dtypes, [DType::F32; 4]);
}

#[test]
fn a_program_can_be_walked_and_evaluated() {
    let line = line!() + 1;
    let case = Case::new(DType::F32, |g| given(g, "x", &[1.0, 2.0]).exp().named("y"));
    let program: &Program = case.program();
    let (nodes, outputs): (&[Node], &[usize]) = (program.nodes(), program.outputs());
    assert_eq!((nodes.len(), nodes[0].name(), outputs), (2, Some("x"), &[1][..]));
    let y = &nodes[1];
    assert_eq!((y.operands(), y.shape()), (&[0usize][..], &[2usize][..]));
    assert_eq!((y.dtype(), y.name()), (DType::F32, Some("y")));
    let location: &'static Location<'static> = y.location();
    assert_eq!((location.file(), location.line()), (file!(), line));

    let spelt = program.evaluate::<String>(|id: usize, operands: &[&String]| {
        Ok(format!("{}({})", nodes[id].op().name(), operands.first().map_or("", |x| x.as_str())))
    });
    assert_eq!(spelt, Ok(vec!["exp(input())".to_owned()]));
    assert_eq!(program.evaluate::<()>(|_, _| Err(Error::new("no"))), Err(Error::new("no")));
}

#[test]
fn a_graph_function_returns_any_collection_of_outputs() {
    struct Both(Expr);
    impl GraphOutputs for Both {
        fn into_outputs(self) -> Result<Vec<Expr>, Error> {
            (self.0, -self.0).into_outputs()
        }
    }
    let case = Case::new(DType::F32, |g| {
        let x = g.randn("x", [2]);
        Ok::<_, String>((Both(x), vec![x, x], [x, x], (x,), x, x, x, x, x, x, x, x))
    });
    assert_eq!(case.eager().len(), 15);
}
