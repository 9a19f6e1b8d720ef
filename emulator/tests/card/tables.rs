//! Reads the tables of probes in `probes/`.
//!
//! An entry is a piece of PTX for the kernel in `kernel.rs`. It goes on over indented lines, and may
//! begin with a `[label]`, which then names it in place of its text.
//!
//! | In an entry | Meaning |
//! |---|---|
//! | `<a\|b>` | One probe for each alternative |
//! | `<T=a\|b>`, `<T,U=a,x\|b,y>` | The same, but later `<T>` and `<U>` repeat its fields. The first field stands here. |
//! | `?f32`, `?0..32` | A register with an operand of this type or range |
//! | `=f32`, `&f32` | A register with a result, or with an operand that becomes a result |
//! | `?f32*4` | Four such registers |
//! | `.map type=7 ..;` | The arguments of `cuTensorMapEncodeTiled` for the register `map` |
//!
//! The lines `.target`, `.blocks`, `.kind`, `.attributes` and `.module` apply to the rest of their
//! table. The last two are text for the kernel's header and for the module around it.

use crate::kernel::Kernel;
use std::sync::LazyLock;

const TABLES: [&str; 8] = [
    include_str!("probes/integers.txt"),
    include_str!("probes/floats.txt"),
    include_str!("probes/conversions.txt"),
    include_str!("probes/approximations.txt"),
    include_str!("probes/threads.txt"),
    include_str!("probes/memory.txt"),
    include_str!("probes/bulk_copies.txt"),
    include_str!("probes/tensor_cores.txt"),
];

/// One form of an instruction, with all that is needed to run it.
#[derive(Clone, Default)]
pub struct Probe {
    /// Its position among all probes.
    pub number: usize,
    pub name: String,
    /// The earliest card that has the instruction, such as `sm_80`.
    pub target: String,
    pub blocks: usize,
    pub kind: Kind,
    pub attributes: String,
    pub module: String,
    pub kernel: Kernel,
}

/// How a probe gets its operands, and how its results are compared.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// All bits must be equal.
    #[default]
    Exact,
    /// The results must agree within the ISA's bounds, and their errors are measured.
    Approximation,
    /// All bits must be equal. Few operands are edge values, since each reaches many results.
    Matrix,
    /// Like `Matrix`, and the errors are measured.
    Product,
}

impl Probe {
    pub fn runs_on(&self, architecture: u32) -> bool {
        let number = self.target.trim_start_matches("sm_").trim_end_matches('a');
        number.parse::<u32>().expect("a target such as sm_90") <= architecture
    }
}

pub fn probes() -> &'static [Probe] {
    static PROBES: LazyLock<Vec<Probe>> = LazyLock::new(|| {
        let all = TABLES.into_iter().flat_map(read).enumerate();
        all.map(|(number, probe)| Probe { number, ..probe }).collect()
    });
    &PROBES
}

fn read(table: &str) -> Vec<Probe> {
    let (mut settings, mut probes) = (Probe { blocks: 8, ..Probe::default() }, vec![]);
    for entry in table.replace("\n    ", " ").lines() {
        match entry.split_once(' ').unwrap_or((entry, "")) {
            ("" | "#", _) => {}
            (".target", target) => settings.target = target.into(),
            (".blocks", count) => settings.blocks = count.parse().expect("a number of blocks"),
            (".kind", "approximation") => settings.kind = Kind::Approximation,
            (".kind", "matrix") => settings.kind = Kind::Matrix,
            (".kind", "product") => settings.kind = Kind::Product,
            (".attributes", text) => settings.attributes = text.into(),
            (".module", text) => settings.module = text.into(),
            _ => probes.extend(expand(entry).into_iter().map(|(name, text)| Probe {
                name,
                kernel: Kernel::new(&text),
                ..settings.clone()
            })),
        }
    }
    probes
}

/// The name and the text of each probe of an entry.
fn expand(entry: &str) -> Vec<(String, String)> {
    let Some((label, text)) = entry.strip_prefix('[').and_then(|rest| rest.split_once("] ")) else {
        return choose(entry).into_iter().map(|(_, text)| (text.clone(), text)).collect();
    };
    let named = |(choices, text): (Vec<String>, _)| {
        let choices = choices.iter().map(|choice| format!(" <{choice}>"));
        (label.to_owned() + &String::from_iter(choices), text)
    };
    choose(text).into_iter().map(named).collect()
}

/// Each way to make the choices in a text, and the text that results.
fn choose(text: &str) -> Vec<(Vec<String>, String)> {
    let Some((before, rest)) = text.split_once('<') else { return vec![(vec![], text.into())] };
    let (choice, after) = rest.split_once('>').expect("the end of a choice");
    let (names, alternatives) = choice.split_once('=').unwrap_or(("", choice));
    let names = Vec::from_iter(names.split(','));
    let mut all = vec![];
    for alternative in alternatives.split('|') {
        // The last field may have commas of its own.
        let fields = Vec::from_iter(alternative.splitn(names.len(), ','));
        let bind =
            |text: String, (name, field): (&&str, &&str)| text.replace(&format!("<{name}>"), field);
        for (later, rest) in choose(&names.iter().zip(&fields).fold(after.into(), bind)) {
            all.push((
                [vec![alternative.into()], later].concat(),
                format!("{before}{}{rest}", fields[0]),
            ));
        }
    }
    all
}
