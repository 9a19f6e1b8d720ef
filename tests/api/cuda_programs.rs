//! Random programs of integer and IEEE arithmetic must give the same bits in the emulator as on the
//! host. `PARITY_PROGRAMS` sets how many files of them are tried.

use tensor_parity::__suite::RandomStream;
use tensor_parity::prelude::*;
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch, Source};

const FUNCTIONS: usize = 12;
const STATEMENTS: usize = 40;

/// The type of each variable, whose name is its position with a `v` before it.
const TYPES: [&str; 12] = [
    "int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "uint64_t",
    "float", "float", "double", "double",
];
const INTEGERS: usize = 8;

/// `A`, `B` and `C` stand for integer variables, and `X`, `Y` and `Z` for floats. None of these has
/// undefined behaviour.
const OF_INTEGERS: [&str; 16] = [
    "(uint64_t)A + B",
    "(uint32_t)A - (uint32_t)B",
    "(uint64_t)A * B + C",
    "(uint32_t)A * (uint32_t)B >> 7",
    "(A & B) ^ ~C",
    "B > 0 ? A / B : A % 7",
    "A / 10 | B % 3",
    "A >> (B & 7)",
    "(uint64_t)A << (B & 63)",
    "A < B ? A : C",
    "(int64_t)((__int128)A * (int32_t)B >> 40)",
    "(uint32_t)A << 5 | (uint32_t)A >> 27",
    "(X < Y) + (Y != Z) * 2",
    "fabs(X) < 100 ? (int)X : 1",
    "fabs(X) < 1e18 ? llrint(X) : A",
    "table[A & 7] += (uint32_t)B",
];
const OF_FLOATS: [&str; 12] = [
    "X + Y",
    "X - Y * Z",
    "X / Y",
    "sqrt(fabs(X))",
    "fma(X, Y, Z)",
    "fmaf(X, Y, Z)",
    "A",
    "X > Y ? Z : -X",
    "floor(X) + ceilf(Y)",
    "rintf(X) - trunc(Y)",
    "fmodf(X, Y)",
    "X * 0.37f + 1e-39f",
];

fn statement(random: &mut RandomStream) -> String {
    let target = random.below(TYPES.len());
    let forms = if target < INTEGERS { &OF_INTEGERS[..] } else { &OF_FLOATS };
    let mut text = format!("v{target} = {};", forms[random.below(forms.len())]);
    match random.below(8) {
        0 => text = format!("if (A & 4) {{ {text} }} else {{ {} }}", statement(random)),
        1 => text = format!("for (int i = C & 3; i > 0; i--) {{ {text} {} }}", statement(random)),
        _ => {}
    }
    for (name, first, count) in [("ABC", 0, INTEGERS), ("XYZ", INTEGERS, TYPES.len() - INTEGERS)] {
        name.chars().for_each(|name| {
            text = text.replace(name, &format!("v{}", first + random.below(count)))
        });
    }
    text
}

fn function(number: usize, random: &mut RandomStream) -> String {
    let declared =
        TYPES.iter().enumerate().map(|(at, ty)| format!("{ty} v{at} = draw<{ty}>(state);\n"));
    // Each result enters the hash at once, so that no later statement hides it.
    let all = String::from_iter((0..TYPES.len()).map(|at| format!("mix(state, v{at});")));
    let statements =
        String::from_iter((0..STATEMENTS).map(|_| format!("{} {all}\n", statement(random))));
    format!(
        "template <> __host__ __device__ uint64_t f<{number}>(uint64_t state) {{\nuint32_t table[8] = {{}};\n{}{statements}return state; }}\n",
        String::from_iter(declared)
    )
}

#[test]
fn the_emulator_and_the_host_agree_bit_for_bit() {
    for seed in 0..std::env::var("PARITY_PROGRAMS").map_or(1, |count| count.parse().unwrap()) {
        let mut random = RandomStream::new(seed, "programs");
        let (head, tail) = include_str!("cuda_programs.cu").split_once("// FUNCTIONS").unwrap();
        let functions =
            String::from_iter((0..FUNCTIONS).map(|number| function(number, &mut random)));
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("random.cu"), format!("{head}{functions}{tail}"))
            .unwrap();
        let mut source = Source::host(&folder.path().join("random.cu"));
        source.flag("--fmad=false -Xcompiler -ffp-contract=off");
        let (kernel, arguments) = (format!("compare<{FUNCTIONS}>"), vec![Argument::Buffer(0)]);
        let job = Job {
            sources: vec![source],
            is_generated: false,
            buffers: vec![Buffer::output("agreeing".into(), &[FUNCTIONS], DType::I32)],
            launches: vec![Launch {
                source: 0,
                kernel,
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                arguments,
            }],
            results: vec![0],
        };
        let outcome =
            emulator::run(&job, Order::Forward, tensor_parity::__suite::toolchain().unwrap())
                .unwrap();
        assert_eq!(outcome.results[0].as_slice::<i32>(), [256; FUNCTIONS], "seed {seed}");
    }
}
