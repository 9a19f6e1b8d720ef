//! Turns a probe's text into a kernel. Each thread loads its operands, runs the text, and stores its
//! results. Each operand and each result takes one word of 64 bits in memory.

use crate::tables::Probe;
use crate::values::Type;
use std::collections::BTreeMap;
use std::iter;

/// The threads of a block, which is one warpgroup.
pub const THREADS: usize = 128;

/// The size of each block's global memory.
pub const MEMORY_BYTES: usize = 16 * THREADS;

#[derive(Clone, Default)]
pub struct Kernel {
    /// The probe's own instructions, with registers in place of its operands and results.
    pub text: String,
    pub operands: Vec<Type>,
    pub results: Vec<Type>,
    /// The arguments of the tensor map by their names. It is empty if the probe has none.
    pub tensor_map: BTreeMap<String, Vec<u32>>,
    loads: String,
    stores: String,
}

impl Kernel {
    pub fn new(mut text: &str) -> Self {
        let mut kernel = Self::default();
        if let Some((arguments, rest)) =
            text.strip_prefix(".map ").and_then(|map| map.split_once(';'))
        {
            (kernel.tensor_map, text) = (arguments.split(' ').map(argument).collect(), rest);
        }
        while let Some(at) = text.find(['?', '=', '&']) {
            let (role, (name, rest)) = (&text[at..=at], type_name(&text[at + 1..]));
            let (name, count) = name.split_once('*').unwrap_or((name, "1"));
            kernel.text += &text[..at];
            let registers = iter::repeat_with(|| kernel.add_register(role, Type::named(name)));
            let registers = Vec::from_iter(registers.take(count.parse().expect("a count")));
            kernel.text += &registers.join(", ");
            text = rest;
        }
        kernel.text += text;
        kernel
    }

    /// Declares a register for an operand or a result, and returns its name.
    fn add_register(&mut self, role: &str, ty: Type) -> String {
        let name = format!("%value{}", self.operands.len() + self.results.len());
        let (from, to) = (8 * self.operands.len(), 8 * self.results.len());
        let (register, load, store) = match ty.bits().max(16) {
            _ if ty == Type::Predicate => (
                "pred".into(),
                format!("ld.global.b32 a, [operands+{from}]; setp.ne.b32 {name}, a, 0;\n"),
                format!("selp.b32 a, 1, 0, {name}; st.global.b32 [results+{to}], a;\n"),
            ),
            bits => (
                format!("b{bits}"),
                format!("ld.global.b{bits} {name}, [operands+{from}];\n"),
                format!("st.global.b{bits} [results+{to}], {name};\n"),
            ),
        };
        self.loads += &format!(".reg .{register} {name};\n");
        if role != "=" {
            self.operands.push(ty);
            self.loads += &load;
        }
        if role != "?" {
            self.results.push(ty);
            self.stores += &store;
        }
        name
    }
}

/// Reads an argument such as `sizes=30x9`.
fn argument(text: &str) -> (String, Vec<u32>) {
    let (name, numbers) = text.split_once('=').expect("an argument of a tensor map");
    (name.into(), numbers.split_terminator('x').map(|x| x.parse().expect("a number")).collect())
}

/// Splits off the type at the start of a text. Only a range has dots.
fn type_name(text: &str) -> (&str, &str) {
    let is_range = !text.starts_with(char::is_alphabetic);
    let is_part = |c: char| c.is_alphanumeric() || c == '*' || is_range && ".-".contains(c);
    text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()))
}

impl Probe {
    pub fn threads(&self) -> usize {
        self.blocks * THREADS
    }

    /// A whole module, whose kernel is called `probe`.
    pub fn ptx(&self) -> String {
        let Self { target, module, kernel, .. } = self;
        let entry = include_str!("kernel.ptx")
            .replace("ATTRIBUTES", &self.attributes)
            .replace("MEMORY_BYTES", &MEMORY_BYTES.to_string())
            .replace("OPERAND_BYTES", &(8 * kernel.operands.len()).to_string())
            .replace("RESULT_BYTES", &(8 * kernel.results.len()).to_string())
            .replace("BODY", &format!("{}{};\n{}ret;", kernel.loads, kernel.text, kernel.stores));
        format!(".version 9.0\n.target {target}\n.address_size 64\n{module}\n{entry}")
    }
}
