//! Damaged PTX has to give an error with its line, and never a panic or a hang.

use crate::job::{Filler, Module};
use crate::testing::{Program, Random};

const HEAD: &str = r#".file 1 "a.cu" .global .u64 table[2] = {generic(table)+8, 0xff00(f)};
    .func (.param .b32 y) f(.param .b32 x) { .reg .b32 %r<3>; ld.param.b32 %r1, [x]; st.param.b32 [y+0], %r1; ret; }"#;

const BODY: &str = ".shared .align 16 .b8 s[1024]; .shared .b64 m; .local .b32 l[4]; .reg .f32 x<4>; .reg .b128 w;
    .loc 1 2 3, function_name $name, inlined_at 1 4 5
    mad.lo.s32 a, lane, (1 << 4), s; st.shared.v4.f32 [a], {0f3F800000, 1.5, -2e3, 0.0}; st.local.u8 [l+3], 1;
    setp.lt.and.u32 p|q, lane, 0x10, !q; @!p bra.uni NEXT; { .param .b32 in; .param .b32 out; call (out), f, (in); }
    NEXT: bar.sync 0; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {a, b}, [a]; shfl.sync.bfly.b32 r|p, a, 1, 31, -1;
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {x0, x1, x2, x3}, {a, b}, {r}, {0.0, 0.0, 0.0, 0.0};
    cvt.rn.satfinite.e4m3x2.f32 h, x0, x1; atom.global.add.u32 r, [memory+4], 1; mov.b128 w, {d, d}; vadd4.u32.u32.u32 r, a, b, 0;
    bar.sync 0; elect.sync _|p, -1; @p mbarrier.init.shared.b64 [m], 1; @p cp.async.ca.shared.global [s], [memory+16], 16, 4;
    bfe.s32 r, r, 3, 9; T: .branchtargets END; brx.idx 0, T; END: fma.rm.f32 r, x0, x1, x2";

const ODD_WORDS: [&str; 16] = [
    "{",
    "}",
    "(",
    "[",
    "-",
    "\"",
    "/*",
    "é",
    "\0",
    ".",
    "0",
    "-1",
    "4294967295",
    "9999999999999999999",
    "_",
    "{}",
];

#[test]
fn damaged_ptx_is_refused_with_its_line() {
    let program = Program::new(BODY).after(HEAD).threads(32);
    program.results();
    let (text, mut random) = (program.text(), Random::default());
    let words =
        Vec::from_iter(text.split_inclusive([' ', '.', ',', ';', '[', ']', '{', '}', '+', '<']));
    let rounds = std::env::var("PARITY_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let mut damaged = words.clone();
        for _ in 0..=random.below(3) {
            let (at, other) = (random.below(damaged.len()), words[random.below(words.len())]);
            match random.below(4) {
                0 => _ = damaged.remove(at),
                1 => damaged.insert(at, other),
                2 => damaged[at] = other,
                _ => {
                    let ending = damaged[at].trim_start_matches(char::is_alphanumeric);
                    damaged.splice(at..=at, [ODD_WORDS[random.below(ODD_WORDS.len())], ending]);
                }
            }
        }
        let (mut job, text) = (program.job(), damaged.concat());
        (job.modules[0], job.settings.timeout_ms, job.settings.threads) =
            (Module::Ptx(text.clone()), 100, 1);
        let outcome = std::panic::catch_unwind(|| crate::serve::run(job, Filler::NAN).err());
        let Some(fault) = outcome.unwrap_or_else(|_| panic!("{text}")) else { continue };
        let is_about_the_launch = ["refuses", "has no kernel", "parameter", "too large"]
            .iter()
            .any(|words| fault.message.contains(words));
        assert!(
            is_about_the_launch || fault.message.contains("line ") || fault.message.contains("at "),
            "{fault}\n{text}"
        );
    }
}

#[test]
fn deep_nesting_is_refused() {
    for opening in ["{", "mov.b32 r, (", "mov.b32 r, -", "ld.u32 r, [", "@!"] {
        let (start, bracket) = opening.split_at(opening.len() - 1);
        Program::new(&format!("{start}{}", bracket.repeat(100_000))).assert_fault("line ");
    }
}
