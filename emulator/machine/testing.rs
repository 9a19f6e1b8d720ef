//! Runs small pieces of PTX, for the unit tests.

use crate::job::{Argument, Buffer, Filler, Job, Launch, Module, Reply, Role, Settings};
use crate::numbers::Format;

/// The body of a kernel. It can use the predicates `p` and `q`, and the registers `h` of 16 bits,
/// `r`, `a` and `b` of 32, and `d` of 64. `lane` and `thread` hold the thread's positions in its warp
/// and its block, and `memory` points to 1024 words of zeros.
///
/// If the first operand of its last instruction is `p`, `h`, `r` or `d`, that is each thread's result.
pub struct Program {
    head: String,
    body: String,
    threads: usize,
    blocks: usize,
    cluster: usize,
    settings: Settings,
}

impl Program {
    pub fn new(body: &str) -> Self {
        let settings =
            Settings { architecture: 90, threads: 2, is_reversed: false, timeout_ms: 60_000 };
        Self { head: String::new(), body: body.into(), threads: 1, blocks: 1, cluster: 1, settings }
    }

    /// Puts functions and variables before the kernel.
    pub fn after(self, head: &str) -> Self {
        Self { head: head.replace('\n', " "), ..self }
    }

    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    pub fn cluster(self, cluster: usize) -> Self {
        Self { cluster, ..self }
    }

    pub fn architecture(mut self, architecture: u32) -> Self {
        self.settings.architecture = architecture;
        self
    }

    fn result_register(&self) -> Option<&str> {
        let last = self.body.rsplit([';', ':']).find(|part| part.trim().contains(' '))?;
        last.split([' ', ',']).find(|word| ["p", "h", "r", "d"].contains(word))
    }

    /// The body starts on line 1.
    pub fn text(&self) -> String {
        let widen = match self.result_register() {
            Some("p") => "selp.u64 d, 1, 0, p",
            Some("h") => "cvt.u64.u16 d, h",
            Some("r") => "cvt.u64.u32 d, r",
            _ => "",
        };
        let Self { head, body, cluster, .. } = self;
        format!(
            ".version 9.0 .target sm_80 {head} .entry k(.param .u64 words, .param .u64 results) .reqnctapercluster {cluster} {{ \
             .reg .pred p, q; .reg .b16 h; .reg .b32 r, a, b, lane, thread; .reg .b64 d, memory, place; \
             ld.param.u64 memory, [words]; mov.u32 lane, %laneid; mov.u32 thread, %tid.x; {body}; {widen};
             mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mad.lo.u32 a, a, b, thread;
             ld.param.u64 place, [results]; mad.wide.u32 place, a, 8, place; st.u64 [place], d; }}"
        )
    }

    pub fn job(&self) -> Job {
        let buffer = |name: &str, bytes| Buffer {
            name: name.into(),
            contents: vec![0; bytes],
            element_bytes: 4,
            start: 0,
            role: Role::Output,
        };
        let launch = Launch {
            module: 0,
            symbol: "k".into(),
            name: "k".into(),
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            shared_bytes: 0,
            arguments: vec![Argument::Buffer(0), Argument::Buffer(1)],
        };
        let buffers =
            vec![buffer("memory", 4096), buffer("results", 8 * self.threads * self.blocks)];
        Job {
            modules: vec![Module::Ptx(self.text())],
            buffers,
            launches: vec![launch],
            settings: self.settings,
        }
    }

    pub fn run(&self) -> Reply {
        crate::serve::run(self.job(), Filler::NAN)
    }

    #[track_caller]
    pub fn results(&self) -> Vec<u64> {
        let (outcome, _) = self.run().unwrap_or_else(|fault| panic!("{}\n{fault}", self.body));
        outcome.buffers[1].as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect()
    }

    #[track_caller]
    pub fn assert_fault(&self, words: &str) {
        let message = self.run().err().map_or("no fault".into(), |fault| fault.message);
        assert!(message.contains(words), "{}\n{message}", self.body);
    }

    /// Keeps the bits of `word` that the result's register has.
    fn truncate(&self, word: u64) -> u64 {
        match self.result_register() {
            Some("h") => word & 0xffff,
            Some("r") => word & 0xffff_ffff,
            _ => word,
        }
    }
}

/// The result of one thread.
pub fn result_of(body: &str) -> u64 {
    Program::new(body).results()[0]
}

/// Runs each line of the form `body => result` in one thread.
#[track_caller]
pub fn examples(lines: &str) {
    let mut failures = vec![];
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (body, wanted) = line.split_once(" => ").unwrap();
        let wanted = match wanted.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => wanted.parse::<i64>().unwrap() as u64,
        };
        let program = Program::new(body);
        let found = program.results()[0];
        failures.extend(
            (found != program.truncate(wanted)).then(|| format!("{line}, but found {found:#x}")),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Runs one warp, and compares each lane's result.
#[track_caller]
pub fn assert_lanes(body: &str, wanted: impl Fn(u64) -> u64) {
    let program = Program::new(body).threads(32);
    assert_eq!(
        program.results(),
        Vec::from_iter((0..32).map(|lane| program.truncate(wanted(lane)))),
        "{body}"
    );
}

/// Runs one warp, which must fail with these words.
#[track_caller]
pub fn assert_fault(body: &str, words: &str) {
    Program::new(body).threads(32).assert_fault(words);
}

/// A fixed sequence of random numbers.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        self.0 += 1;
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self.0)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.next() as usize % end
    }

    /// The bits of a float that is often near 1, at an end of the range, or has few digits.
    pub fn float(&mut self, format: Format) -> u64 {
        let (fraction_bits, top) =
            (format.fraction_bits(), (format.sign_bit() - 1) >> format.fraction_bits());
        let exponent = [0, top, top - 1, self.next() % top, top / 2 - self.next() % 30, top / 2]
            [self.below(6)];
        let fraction =
            (self.next() << self.below(fraction_bits as usize + 4)) % (1 << fraction_bits);
        self.next() & format.sign_bit() | exponent << fraction_bits | fraction
    }
}
