//! `ProgramBuilder` itself refuses a node that breaks its operation's shape rule, so an invalid
//! graph cannot be built even without going through `Expr`.

use std::panic::Location;
use tensor_parity::DType::{self, Bool, F16, F32, I64};
use tensor_parity::graph::{Binary, Op, Reduction, Unary, Window};
use tensor_parity_kernels::graph::ProgramBuilder;

type Type = (&'static [usize], DType);

/// The error from adding `op` on inputs of the types `operands`. The type of its result is stated
/// if `result` is given, and is inferred otherwise.
#[track_caller]
fn refusal(op: Op, operands: &[Type], result: Option<Type>) -> String {
    let (mut builder, here) = (ProgramBuilder::default(), Location::caller());
    for (at, &(shape, dtype)) in operands.iter().enumerate() {
        builder.push(Op::Input(at), vec![], (shape.to_vec(), dtype), here).unwrap();
    }
    let operands = (0..operands.len()).collect();
    let added = match result {
        Some((shape, dtype)) => builder.push(op, operands, (shape.to_vec(), dtype), here),
        None => builder.apply(op, operands, here),
    };
    added.unwrap_err().to_string()
}

const MATRIX: Type = (&[2, 3], F32);
const ADD: Op = Op::Binary(Binary::Add);

#[test]
fn operands_must_suit_their_operation() {
    let window = Window { size: [2; 2], stride: [0; 2], padding: [0; 2], dilation: [1; 2] };
    let cases: [(Op, &[Type], &str); 11] = [
        (ADD, &[MATRIX], "add: its number of operands is 1, not 2"),
        (ADD, &[MATRIX, (&[2], F32)], "add: shapes [2, 3] and [2] do not broadcast"),
        (ADD, &[MATRIX, (&[3], F16)], "add: its operands are f32 and f16, but must have one dtype"),
        (Op::Unary(Unary::Exp), &[(&[3], I64)], "exp: it takes floats, not i64"),
        (Op::Cumsum { axis: 0 }, &[(&[3], Bool)], "cumsum: it takes numbers, not a mask"),
        (
            Op::Reduce { kind: Reduction::Sum, axis: 2 },
            &[MATRIX],
            "sum: shape [2, 3] has no axis 2",
        ),
        (Op::Matmul, &[MATRIX, (&[3], F32)], "matmul: shapes [2, 3] and [3] are not both matrices"),
        (Op::Permute { order: vec![0, 0] }, &[MATRIX], "permute: [0, 0] does not name each axis"),
        (Op::Cat { axis: 0 }, &[], "cat: it has no operand"),
        (Op::MaxPool2d(window), &[MATRIX], "max_pool2d: a window of [2, 2] with stride [0, 0]"),
        (Op::Reshape, &[MATRIX], "reshape: the type of its result has to be stated"),
    ];
    for (op, operands, words) in cases {
        let refusal = refusal(op, operands, None);
        assert!(refusal.starts_with(words), "{refusal}");
    }
}

#[test]
fn a_stated_result_must_be_the_true_one() {
    assert_eq!(
        refusal(ADD, &[MATRIX; 2], Some((&[3, 2], F32))),
        "add: it gives f32 [2, 3], not f32 [3, 2]"
    );
    assert_eq!(
        refusal(Op::Reshape, &[MATRIX], Some((&[6], F16))),
        "reshape: it gives f32 [6], not f16 [6]"
    );
    assert_eq!(
        refusal(Op::Narrow { axis: 1, start: 0 }, &[MATRIX], Some((&[1, 2], F32))),
        "narrow: it gives f32 [2, 2], not f32 [1, 2]"
    );
}

#[test]
fn operands_and_inputs_come_in_order() {
    assert_eq!(
        refusal(Op::Input(1), &[], Some(MATRIX)),
        "input: its position is 1, but the next is 0"
    );
    let early = ProgramBuilder::default().apply(ADD, vec![0, 0], Location::caller());
    assert_eq!(early.unwrap_err().to_string(), "add: its operand 0 is not an earlier node");
}
