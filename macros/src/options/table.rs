//! Each option, declared once. Its parsing, the runtime's field for it, its method on `Rule` and its row in the
//! docs all follow from here.

use std::fmt::Display;

pub struct Declared {
    pub name: &'static str,
    pub scope: Scope,
    pub form: Form,
    pub selects: Selects,
    /// How it is written, and what it does, in Markdown.
    pub usage: &'static str,
    pub meaning: &'static str,
}

/// Where options stand. Each place takes all the options of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scope {
    /// `assert_parity!`, which has no graph.
    Assertion,
    /// `tolerance!`, `rule!` and the methods of `Rule`.
    Rule,
    /// One variant in `#[parity_test]`.
    Test,
    /// `#[parity_test]` itself.
    Attribute,
}

/// What an option's value is.
pub enum Form {
    Switch,
    /// A switch that only an explicit rule turns off.
    Budget,
    /// A whole number, with its least value.
    Count(u64),
    Tolerance,
    Choice(&'static Choices),
    /// A list of choices, or by itself all of them.
    Layouts(&'static Choices),
    InputNames,
    Passes,
    Stress,
    /// A list that decides which tests exist. The runtime never sees it.
    Tests,
}

/// The kind of numeric rule that an option is a part of. One place cannot have both kinds.
#[derive(Clone, Copy, PartialEq)]
pub enum Selects {
    Explicit,
    Budget,
    Neither,
}

/// An enum of the runtime's, and the word for each variant.
pub struct Choices {
    pub enumeration: &'static str,
    pub words: &'static [&'static str],
}

pub const OPTIONS: &[Declared] = &[
    Declared {
        name: "ulp",
        scope: Scope::Assertion,
        form: Form::Count(0),
        selects: Selects::Explicit,
        usage: "`ulp = 2`",
        meaning: "An explicit rule in place of the budget: an element passes within this many \
                  values of the reference.",
    },
    Declared {
        name: "rtol",
        scope: Scope::Assertion,
        form: Form::Tolerance,
        selects: Selects::Explicit,
        usage: "`rtol = 1e-5`",
        meaning: "An explicit rule: an element passes within `atol + rtol * abs(reference)`.",
    },
    Declared {
        name: "atol",
        scope: Scope::Assertion,
        form: Form::Tolerance,
        selects: Selects::Explicit,
        usage: "`atol = 1e-6`",
        meaning: "An explicit rule, alone or with `rtol`.",
    },
    Declared {
        name: "nonfinite",
        scope: Scope::Assertion,
        form: Form::Choice(&NONFINITE),
        selects: Selects::Neither,
        usage: "`nonfinite = must_match`, `no_new_nan`, `forbid` or `ignore`",
        meaning: "Where Inf and NaN may stand. The default is `must_match`.",
    },
    Declared {
        name: "signed_zero",
        scope: Scope::Assertion,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`signed_zero`",
        meaning: "Tells -0 from +0.",
    },
    Declared {
        name: "flush_subnormals",
        scope: Scope::Assertion,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`flush_subnormals`",
        meaning: "Allows subnormals to become zero.",
    },
    Declared {
        name: "allow_inconclusive",
        scope: Scope::Assertion,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`allow_inconclusive`",
        meaning: "Passes a test that could not have failed.",
    },
    Declared {
        name: "reference",
        scope: Scope::Rule,
        form: Form::Choice(&REFERENCE),
        selects: Selects::Explicit,
        usage: "`reference = eager` or `exact`",
        meaning: "What an explicit rule compares with. The default is `eager`.",
    },
    Declared {
        name: "budget",
        scope: Scope::Rule,
        form: Form::Budget,
        selects: Selects::Budget,
        usage: "`budget`",
        meaning: "Back to the budget, under a module that set an explicit rule.",
    },
    Declared {
        name: "rounding",
        scope: Scope::Rule,
        form: Form::Choice(&ROUNDING),
        selects: Selects::Budget,
        usage: "`rounding = per_op` or `once`",
        meaning: "The budget's contract: a rounding after every operation (the default), or f32 \
                  throughout and one rounding to nearest. It implies `budget`.",
    },
    Declared {
        name: "accumulate",
        scope: Scope::Rule,
        form: Form::Choice(&ACCUMULATE),
        selects: Selects::Budget,
        usage: "`accumulate = f16`, `bf16` or `f32`",
        meaning: "The type of running sums. A narrow one widens the budget. It implies `budget`.",
    },
    Declared {
        name: "matmul",
        scope: Scope::Rule,
        form: Form::Choice(&MATMUL),
        selects: Selects::Budget,
        usage: "`matmul = tf32` or `f32`",
        meaning: "The precision of the operands of matrix products. It implies `budget`.",
    },
    Declared {
        name: "convolution",
        scope: Scope::Rule,
        form: Form::Choice(&CONVOLUTION),
        selects: Selects::Budget,
        usage: "`convolution = winograd`, `fft` or `direct`",
        meaning: "The algorithm of convolutions. A transform widens the budget. It implies `budget`.",
    },
    Declared {
        name: "precision",
        scope: Scope::Rule,
        form: Form::Choice(&PRECISION),
        selects: Selects::Budget,
        usage: "`precision = f16`, `bf16` or `f32`",
        meaning: "The graph's f32 inputs, weights and results may be stored in this type, as in a \
                  converted model. It implies `budget`.",
    },
    Declared {
        name: "fast_math",
        scope: Scope::Rule,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`fast_math`",
        meaning: "Elementary functions, division and square roots may err as CUDA's fast \
                  intrinsics, such as `__expf` and `__tanhf`, are documented to.",
    },
    Declared {
        name: "wgsl",
        scope: Scope::Rule,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`wgsl`",
        meaning: "Functions and division may err as WGSL's specification permits, and subnormals \
                  may be flushed. It is the default for what the adapters run on wgpu.",
    },
    Declared {
        name: "nondeterministic",
        scope: Scope::Rule,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`nondeterministic`",
        meaning: "Skips the check that a second run repeats the first bit for bit.",
    },
    Declared {
        name: "batch_invariant",
        scope: Scope::Rule,
        form: Form::InputNames,
        selects: Selects::Neither,
        usage: "`batch_invariant(x, y)`",
        meaning: "These inputs are batched on axis 0. A sample's output must not change by a bit \
                  when samples are duplicated or reordered.",
    },
    Declared {
        name: "batch_size_invariant",
        scope: Scope::Rule,
        form: Form::InputNames,
        selects: Selects::Neither,
        usage: "`batch_size_invariant(x, y)`",
        meaning: "These inputs are batched on axis 0. A sample's output must not change by a bit \
                  when it is run alone.",
    },
    Declared {
        name: "seed",
        scope: Scope::Test,
        form: Form::Count(0),
        selects: Selects::Neither,
        usage: "`seed = 7`",
        meaning: "The first seed, 0 by default. `PARITY_SEED` overrides it.",
    },
    Declared {
        name: "seeds",
        scope: Scope::Test,
        form: Form::Count(1),
        selects: Selects::Neither,
        usage: "`seeds = 20`",
        meaning: "How many seeds to run.",
    },
    Declared {
        name: "stress",
        scope: Scope::Test,
        form: Form::Stress,
        selects: Selects::Neither,
        usage: "`stress`, `stress(except(nonfinite, huge))`, `stress(only(large_mean), fixed(w, \
                  b))`",
        meaning: "Also runs on hard input values, which keep the sign and range of each input's \
                  `Fill`. `only` and `except` choose families by their names in reports, and \
                  `nonfinite` is all those with NaN, Inf or masks. `fixed` inputs keep their \
                  values, as an imported model's weights always do.",
    },
    Declared {
        name: "layouts",
        scope: Scope::Test,
        form: Form::Layouts(&LAYOUTS),
        selects: Selects::Neither,
        usage: "`layouts(transposed, sliced, broadcast)`",
        meaning: "Also runs on strided inputs. Plain `layouts` is all three.",
    },
    Declared {
        name: "isolate",
        scope: Scope::Test,
        form: Form::Switch,
        selects: Selects::Neither,
        usage: "`isolate`",
        meaning: "Runs a Rust kernel or a backend in a child process, with guard pages. A crash, a hang, \
                  or an access just past a buffer fails this test alone, with a report.",
    },
    Declared {
        name: "fusion",
        scope: Scope::Test,
        form: Form::Passes,
        selects: Selects::Neither,
        usage: "`fusion(fma = false, drop_casts = true)`",
        meaning: "Switches fusion passes. On by default: `elementwise`, `reduction`, `addmm`, \
                  `horizontal`, `fma`. Off: `drop_casts`, `one_pass_variance`, `tf32`.",
    },
    Declared {
        name: "should_fail",
        scope: Scope::Test,
        form: Form::Choice(&VERDICTS),
        selects: Selects::Neither,
        usage: "`should_fail = KIND`",
        meaning: "The test passes only on this verdict: `rounding`, `wrong`, `nonfinite`, \
                  `overflow`, `batch`, `unrepeatable`, `memory`, `check` or `inconclusive`. A \
                  missing tool or a crash never counts.",
    },
    Declared {
        name: "dtypes",
        scope: Scope::Attribute,
        form: Form::Tests,
        selects: Selects::Neither,
        usage: "`dtypes(f16, bf16, f32, f64)`",
        meaning: "One group of tests each. Without it the dtype is f32, and names lack that level.",
    },
    Declared {
        name: "variants",
        scope: Scope::Attribute,
        form: Form::Tests,
        selects: Selects::Neither,
        usage: "`variants(eager, fused_cpu, fused_gpu, fused_gpu_emulated)`",
        meaning: "Which built-in variants exist. `variants()` is none.",
    },
    Declared {
        name: "kernels",
        scope: Scope::Attribute,
        form: Form::Tests,
        selects: Selects::Neither,
        usage: "`kernels(a, b(OPTIONS), c<T>)`",
        meaning: "Your functions `fn(&Inputs) -> outputs`. `T` becomes each test's float type.",
    },
    Declared {
        name: "cuda_kernels",
        scope: Scope::Attribute,
        form: Form::Tests,
        selects: Selects::Neither,
        usage: "`cuda_kernels(a, b(OPTIONS))`",
        meaning: "Your functions `fn(&Inputs) -> CudaLaunch`. Each gives the tests `a` and \
                  `a_emulated`.",
    },
    Declared {
        name: "backends",
        scope: Scope::Attribute,
        form: Form::Tests,
        selects: Selects::Neither,
        usage: "`backends(name = EXPR, other(OPTIONS) = EXPR)`",
        meaning: "Values that implement `Backend` and run the whole graph.",
    },
];

/// The enums that are generated.
pub const ENUMS: &[Choices] = &[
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

const NONFINITE: Choices =
    Choices { enumeration: "NonFinite", words: &["must_match", "no_new_nan", "forbid", "ignore"] };
const REFERENCE: Choices = Choices { enumeration: "Reference", words: &["eager", "exact"] };
const ROUNDING: Choices = Choices { enumeration: "Rounding", words: &["per_op", "once"] };
const ACCUMULATE: Choices = Choices { enumeration: "Accumulate", words: &["f16", "bf16", "f32"] };
const PRECISION: Choices = Choices { enumeration: "Precision", words: &["f16", "bf16", "f32"] };
const MATMUL: Choices = Choices { enumeration: "Matmul", words: &["tf32", "f32"] };
const CONVOLUTION: Choices =
    Choices { enumeration: "Convolution", words: &["winograd", "fft", "direct"] };
const LAYOUTS: Choices =
    Choices { enumeration: "Layout", words: &["transposed", "sliced", "broadcast"] };
const VERDICTS: Choices = Choices {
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

/// Those of `stress`, in the order that they run. A word is also the key of its family's random values.
pub const FAMILIES: Choices = Choices {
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

/// The fusing compiler's. A test holds them to its own list.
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

/// The options that first appear in a scope.
pub fn names_in(scope: Scope) -> Vec<&'static str> {
    OPTIONS.iter().filter(|option| option.scope == scope).map(|option| option.name).collect()
}

/// The name of the variant for a word: `MustMatch` for `must_match`.
pub fn variant(word: &str) -> String {
    let capital = |part: &str| part[..1].to_uppercase() + &part[1..];
    if word == "nonfinite" { "NonFinite".into() } else { word.split('_').map(capital).collect() }
}

/// The error for options of both kinds of rule.
pub fn conflict(budget: impl Display, explicit: impl Display) -> String {
    format!(
        "`{budget}` selects the rounding budget, and `{explicit}` belongs to an explicit rule; choose one"
    )
}

impl Form {
    /// The error for a bad value of the option `name`.
    pub fn requirement(&self, name: &str) -> String {
        match self {
            Self::Count(least) => format!("`{name}` must be a whole number, {least} or more"),
            Self::Tolerance => format!("`{name}` must be a finite number, 0 or more"),
            Self::InputNames => format!("`{name}` must name at least one input"),
            _ => format!("`{name}` has a bad value"),
        }
    }
}
