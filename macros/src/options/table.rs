//! The table of all options. An option's parsing, its field in the runtime's `Options`, its method
//! on `Rule` and its row in the documentation are all generated from its entry here.

use std::fmt::Display;

pub struct OptionSpec {
    pub name: &'static str,
    /// Where the option may be written: in this place, and in those that `OptionScope` lists after
    /// it.
    pub scope: OptionScope,
    pub form: OptionValue,
    pub selects: RuleKind,
    /// An example of the option's syntax, in Markdown.
    pub usage: &'static str,
    /// The option's documentation, in Markdown.
    pub meaning: &'static str,
}

/// Where options are written. Each scope also accepts the options of all scopes listed before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum OptionScope {
    /// The arguments of `assert_parity!`, which has no graph and so accepts the fewest options.
    Assertion,
    /// `tolerance!`, `rule!` and the methods of `Rule`.
    Rule,
    /// The parentheses after one variant, kernel or backend in `#[parity_test]`.
    Test,
    /// `#[parity_test]` itself.
    Attribute,
}

/// The form of an option's value.
pub enum OptionValue {
    Switch,
    /// The flag `budget`, which cannot be set to `false`. Only an explicit tolerance turns the
    /// rounding budget off.
    Budget,
    /// A whole number of at least this value.
    Count(u64),
    /// A finite number that is not negative.
    Tolerance,
    Choice(&'static EnumWords),
    /// A list of memory layouts. The option's name alone selects all of them.
    Layouts(&'static EnumWords),
    InputNames,
    /// A list of fusion passes, each turned on or off.
    Passes,
    Stress,
    /// A list that decides which tests exist. The runtime never sees it.
    Tests,
}

/// The kind of numeric rule that an option selects: an explicit tolerance or the rounding budget.
/// One set of options cannot select both.
#[derive(Clone, Copy, PartialEq)]
pub enum RuleKind {
    Explicit,
    Budget,
    Neither,
}

/// The name of an enum in the runtime, and the word that users write for each of its variants.
pub struct EnumWords {
    pub enumeration: &'static str,
    pub words: &'static [&'static str],
}

pub const OPTIONS: &[OptionSpec] = &[
    OptionSpec {
        name: "ulp",
        scope: OptionScope::Assertion,
        form: OptionValue::Count(0),
        selects: RuleKind::Explicit,
        usage: "`ulp = 2`",
        meaning: "Replaces the budget with an explicit rule: an element passes within this many \
                  representable values (ULPs) of the reference.",
    },
    OptionSpec {
        name: "rtol",
        scope: OptionScope::Assertion,
        form: OptionValue::Tolerance,
        selects: RuleKind::Explicit,
        usage: "`rtol = 1e-5`",
        meaning: "An explicit rule: an element passes within `atol + rtol * abs(reference)`.",
    },
    OptionSpec {
        name: "atol",
        scope: OptionScope::Assertion,
        form: OptionValue::Tolerance,
        selects: RuleKind::Explicit,
        usage: "`atol = 1e-6`",
        meaning: "An explicit rule: the absolute tolerance, alone or with `rtol`.",
    },
    OptionSpec {
        name: "nonfinite",
        scope: OptionScope::Assertion,
        form: OptionValue::Choice(&NONFINITE),
        selects: RuleKind::Neither,
        usage: "`nonfinite = must_match`, `no_new_nan`, `forbid` or `ignore`",
        meaning: "Where an output may hold Inf or NaN. The default is `must_match`.",
    },
    OptionSpec {
        name: "signed_zero",
        scope: OptionScope::Assertion,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`signed_zero`",
        meaning: "Treats -0 and +0 as different values.",
    },
    OptionSpec {
        name: "flush_subnormals",
        scope: OptionScope::Assertion,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`flush_subnormals`",
        meaning: "Allows subnormals to become zero.",
    },
    OptionSpec {
        name: "allow_inconclusive",
        scope: OptionScope::Assertion,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`allow_inconclusive`",
        meaning: "Accepts the verdict `inconclusive`, which means that a wrong result could pass too.",
    },
    OptionSpec {
        name: "reference",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&REFERENCE),
        selects: RuleKind::Explicit,
        usage: "`reference = eager` or `exact`",
        meaning: "What an explicit rule compares with: the eager result (the default) or the f64 one.",
    },
    OptionSpec {
        name: "budget",
        scope: OptionScope::Rule,
        form: OptionValue::Budget,
        selects: RuleKind::Budget,
        usage: "`budget`",
        meaning: "Uses the rounding budget even if an enclosing module sets an explicit rule.",
    },
    OptionSpec {
        name: "rounding",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&ROUNDING),
        selects: RuleKind::Budget,
        usage: "`rounding = per_op` or `once`",
        meaning: "Whether a kernel may round after every operation (the default), or must use f32 \
                  throughout and round once, to nearest. It implies `budget`.",
    },
    OptionSpec {
        name: "accumulate",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&ACCUMULATE),
        selects: RuleKind::Budget,
        usage: "`accumulate = f16`, `bf16` or `f32`",
        meaning: "The accumulator type of sums. 16 bits widen the budget. It implies `budget`.",
    },
    OptionSpec {
        name: "matmul",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&MATMUL),
        selects: RuleKind::Budget,
        usage: "`matmul = tf32` or `f32`",
        meaning: "The precision of the operands of matrix products. It implies `budget`.",
    },
    OptionSpec {
        name: "convolution",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&CONVOLUTION),
        selects: RuleKind::Budget,
        usage: "`convolution = winograd`, `fft` or `direct`",
        meaning: "The convolution algorithm. Winograd and FFT widen the budget. It implies `budget`.",
    },
    OptionSpec {
        name: "precision",
        scope: OptionScope::Rule,
        form: OptionValue::Choice(&PRECISION),
        selects: RuleKind::Budget,
        usage: "`precision = f16`, `bf16` or `f32`",
        meaning: "The graph's f32 inputs, weights and results may be stored in this type, as in a \
                  converted model. It implies `budget`.",
    },
    OptionSpec {
        name: "fast_math",
        scope: OptionScope::Rule,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`fast_math`",
        meaning: "Math functions, division and square roots may be as inaccurate as CUDA's fast \
                  intrinsics, such as `__expf` and `__tanhf`, are documented to be.",
    },
    OptionSpec {
        name: "wgsl",
        scope: OptionScope::Rule,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`wgsl`",
        meaning: "Math functions and division may be as inaccurate as WGSL permits, and subnormals \
                  may be flushed. It is the default for kernels and backends on wgpu.",
    },
    OptionSpec {
        name: "nondeterministic",
        scope: OptionScope::Rule,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`nondeterministic`",
        meaning: "Skips the check that a second run repeats the first bit for bit.",
    },
    OptionSpec {
        name: "batch_invariant",
        scope: OptionScope::Rule,
        form: OptionValue::InputNames,
        selects: RuleKind::Neither,
        usage: "`batch_invariant(x, y)`",
        meaning: "These inputs are batched on axis 0. A batch item's output must keep its bits \
                  when items are duplicated or reordered.",
    },
    OptionSpec {
        name: "batch_size_invariant",
        scope: OptionScope::Rule,
        form: OptionValue::InputNames,
        selects: RuleKind::Neither,
        usage: "`batch_size_invariant(x, y)`",
        meaning: "These inputs are batched on axis 0. A batch item's output must keep its bits \
                  when it is run alone.",
    },
    OptionSpec {
        name: "seed",
        scope: OptionScope::Test,
        form: OptionValue::Count(0),
        selects: RuleKind::Neither,
        usage: "`seed = 7`",
        meaning: "The first seed, 0 by default. `PARITY_SEED` overrides it.",
    },
    OptionSpec {
        name: "seeds",
        scope: OptionScope::Test,
        form: OptionValue::Count(1),
        selects: RuleKind::Neither,
        usage: "`seeds = 20`",
        meaning: "How many seeds to run.",
    },
    OptionSpec {
        name: "stress",
        scope: OptionScope::Test,
        form: OptionValue::Stress,
        selects: RuleKind::Neither,
        usage: "`stress`, `stress(except(nonfinite, huge))`, `stress(only(large_mean), fixed(w, \
                  b))`",
        meaning: "Also runs on hard values. A `randn` input can get any value, and a bounded fill \
                  keeps its sign and its largest magnitude. \
                  `only` and `except` select stress families by name, and \
                  `nonfinite` means all with NaN, Inf or masks. `fixed` inputs keep their \
                  values, as an imported model's weights always do.",
    },
    OptionSpec {
        name: "layouts",
        scope: OptionScope::Test,
        form: OptionValue::Layouts(&LAYOUTS),
        selects: RuleKind::Neither,
        usage: "`layouts(transposed, sliced, broadcast)`",
        meaning: "Also runs on strided inputs. Plain `layouts` is all three.",
    },
    OptionSpec {
        name: "isolate",
        scope: OptionScope::Test,
        form: OptionValue::Switch,
        selects: RuleKind::Neither,
        usage: "`isolate`",
        meaning: "Runs a Rust kernel or a backend in a child process, with guard pages. A crash, a hang, \
                  or an access just past a buffer fails this test alone, with a report.",
    },
    OptionSpec {
        name: "fusion",
        scope: OptionScope::Test,
        form: OptionValue::Passes,
        selects: RuleKind::Neither,
        usage: "`fusion(fma = false, drop_casts = true)`",
        meaning: "Turns fusion passes on or off. On by default: `elementwise`, `reduction`, `addmm`, \
                  `horizontal`, `fma`. Off: `drop_casts`, `one_pass_variance`, `tf32`.",
    },
    OptionSpec {
        name: "should_fail",
        scope: OptionScope::Test,
        form: OptionValue::Choice(&VERDICTS),
        selects: RuleKind::Neither,
        usage: "`should_fail = KIND`",
        meaning: "The test passes only if it finds this kind of failure, even beside a worse one: \
                  `rounding`, `wrong`, `nonfinite`, \
                  `overflow`, `batch`, `unrepeatable`, `memory`, `check` or `inconclusive`. The \
                  first and the last must be the verdict itself, and an `error` always fails.",
    },
    OptionSpec {
        name: "dtypes",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`dtypes(f16, bf16, f32, f64)`",
        meaning: "A group of tests for each dtype. The default is f32, with no dtype in test names.",
    },
    OptionSpec {
        name: "variants",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`variants(eager, fused_cpu, fused_gpu, fused_gpu_emulated)`",
        meaning: "Which built-in variants are tested. `variants()` selects none.",
    },
    OptionSpec {
        name: "kernels",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`kernels(a, b(OPTIONS), c<T>)`",
        meaning: "Your functions `fn(&Inputs) -> outputs`. `T` becomes each test's float type.",
    },
    OptionSpec {
        name: "cuda_kernels",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`cuda_kernels(a, b(OPTIONS))`",
        meaning: "Your functions `fn(&Inputs) -> CudaLaunch`, or functions that drive the GPU themselves and \
                  return the outputs. Each gives the tests `a` and `a_emulated`.",
    },
    OptionSpec {
        name: "backends",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`backends(name = EXPR, other(OPTIONS) = EXPR)`",
        meaning: "Values that implement `Backend` and run the whole graph.",
    },
    OptionSpec {
        name: "cuda_backends",
        scope: OptionScope::Attribute,
        form: OptionValue::Tests,
        selects: RuleKind::Neither,
        usage: "`cuda_backends(a = EXPR, b(OPTIONS) = EXPR)`",
        meaning: "Backends that use a GPU. Each gives the tests `a` and `a_emulated`.",
    },
];

/// The enums that `declare_options!` generates. `Verdict` is absent because the runtime defines it.
pub const ENUMS: &[EnumWords] = &[
    NONFINITE,
    REFERENCE,
    ROUNDING,
    ACCUMULATE,
    MATMUL,
    CONVOLUTION,
    PRECISION,
    LAYOUTS,
    FAMILIES,
];

const NONFINITE: EnumWords = EnumWords {
    enumeration: "NonFinite",
    words: &["must_match", "no_new_nan", "forbid", "ignore"],
};
const REFERENCE: EnumWords = EnumWords { enumeration: "Reference", words: &["eager", "exact"] };
const ROUNDING: EnumWords = EnumWords { enumeration: "Rounding", words: &["per_op", "once"] };
const ACCUMULATE: EnumWords =
    EnumWords { enumeration: "Accumulate", words: &["f16", "bf16", "f32"] };
const PRECISION: EnumWords = EnumWords { enumeration: "Precision", words: &["f16", "bf16", "f32"] };
const MATMUL: EnumWords = EnumWords { enumeration: "Matmul", words: &["tf32", "f32"] };
const CONVOLUTION: EnumWords =
    EnumWords { enumeration: "Convolution", words: &["winograd", "fft", "direct"] };
const LAYOUTS: EnumWords =
    EnumWords { enumeration: "Layout", words: &["transposed", "sliced", "broadcast"] };
const VERDICTS: EnumWords = EnumWords {
    enumeration: "Verdict",
    words: &[
        "rounding",
        "wrong",
        "nonfinite",
        "overflow",
        "batch",
        "unrepeatable",
        "memory",
        "check",
        "inconclusive",
    ],
};

/// The stress families (kinds of hard input values), in the order in which they run. Each name also
/// seeds that family's random values, so renaming one changes its inputs.
pub const FAMILIES: EnumWords = EnumWords {
    enumeration: "Family",
    words: &[
        "large_mean",
        "negative_mean",
        "large",
        "huge",
        "small",
        "tiny",
        "subnormal",
        "constant",
        "large_constant",
        "zeros",
        "halves",
        "negative_zero",
        "tail_spike",
        "nan_start",
        "nan_middle",
        "nan_end",
        "inf_start",
        "inf_middle",
        "inf_end",
        "neg_inf_start",
        "neg_inf_middle",
        "neg_inf_end",
        "masked_first_half",
        "masked_second_half",
        "masked_row",
        "opposite_signs",
    ],
};

/// The names of the compiler's fusion passes. A test checks them against the compiler's own list.
pub const PASSES: &[&str] = &[
    "elementwise",
    "reduction",
    "addmm",
    "horizontal",
    "fma",
    "drop_casts",
    "one_pass_variance",
    "tf32",
];

/// The names of the options that `scope` accepts and the scopes listed before it do not.
pub fn names_in(scope: OptionScope) -> Vec<&'static str> {
    OPTIONS.iter().filter(|option| option.scope == scope).map(|option| option.name).collect()
}

/// The name of the enum variant for a word: `MustMatch` for `must_match`.
pub fn variant(word: &str) -> String {
    let capital = |part: &str| part[..1].to_uppercase() + &part[1..];
    if word == "nonfinite" { "NonFinite".into() } else { word.split('_').map(capital).collect() }
}

/// The error message for options that select both the budget and an explicit rule.
pub fn conflict(budget: impl Display, explicit: impl Display) -> String {
    format!(
        "`{budget}` selects the rounding budget, and `{explicit}` belongs to an explicit rule; choose one"
    )
}

impl OptionValue {
    /// The error message for an invalid value of the option `name`.
    pub fn requirement(&self, name: &str) -> String {
        match self {
            Self::Count(least) => format!("`{name}` must be a whole number, {least} or more"),
            Self::Tolerance => format!("`{name}` must be a finite number, 0 or more"),
            Self::InputNames => format!("`{name}` must name at least one input"),
            _ => format!("`{name}` has a bad value"),
        }
    }
}
