//! Builds the source text of one kernel, including its index expressions and arithmetic.

use crate::DType;
use crate::compile::ir::{BufferAccess, IrBuffer, IrInstruction, IrKernel, KernelBody};
use crate::primitives::ScalarFunction;
use crate::primitives::index::{BoundsGuard, IndexExpr, IndexFactor, LoopVar};
use std::fmt::Display;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    C,
    Cuda,
}

/// The source text of one kernel, under construction. The IR value with index `i` becomes the
/// variable `v{i}`.
pub(super) struct Renderer {
    pub dialect: Dialect,
    pub lanes: usize,
    /// The buffers of the kernel's parameters `b0`, `b1` and so on. The first `reads` of them are
    /// read, and the rest are written.
    pub buffers: Vec<(IrBuffer, DType)>,
    reads: usize,
    text: String,
    depth: usize,
    macros: Vec<(&'static str, String)>,
    temporaries: usize,
    /// An upper bound on the magnitude of every index expression rendered so far. CUDA kernels
    /// choose between 32-bit and 64-bit indices by it.
    pub max_index: i64,
}

impl Renderer {
    pub fn new(dialect: Dialect, lanes: usize, kernel: &IrKernel) -> Self {
        let mut buffers = kernel.reads();
        let reads = buffers.len();
        buffers.extend(kernel.writes());
        Self {
            dialect,
            lanes,
            buffers,
            reads,
            text: String::new(),
            depth: 0,
            macros: vec![],
            temporaries: 0,
            max_index: 0,
        }
    }

    /// The kernel's text, between the `#define`s and `#undef`s of its macros.
    pub fn finish(mut self) -> String {
        let parameter = |(i, (_, dtype)): (usize, &(IrBuffer, DType))| {
            format!("{}{dtype}_t *__restrict__ b{i}", if i < self.reads { "const " } else { "" })
        };
        self.define("PARAMETERS", list(self.buffers.iter().enumerate().map(parameter)));
        self.define("ARGUMENTS", list((0..self.buffers.len()).map(|i| format!("b{i}"))));
        let defined = self.macros.iter().map(|(name, value)| format!("#define {name} {value}\n"));
        let names = self.macros.iter().map(|(name, _)| name.trim_end_matches("(name)"));
        let undefined = names.map(|name| format!("#undef {name}\n"));
        defined.chain([self.text]).chain(undefined).collect()
    }

    pub fn define(&mut self, name: &'static str, value: impl Display) {
        self.macros.push((name, value.to_string()));
    }

    /// Defines the macro `name` as a pointer to a buffer that a fixed header indexes by itself.
    /// `whole` has to reach all of that buffer.
    pub fn define_buffer(&mut self, name: &'static str, whole: &BufferAccess) {
        self.max_index = self.max_index.max(whole.offset.max_value());
        self.define(name, self.pointer(whole.buffer));
    }

    /// Defines the macros by which the fixed headers name the type that they compute in
    /// (`register`, f32 or f64), its vectors and its functions.
    pub fn define_working_type(&mut self, register: DType) {
        self.define("REAL(name)", format!("name##_{register}"));
        self.define("SCALAR", format!("{register}_t"));
        self.define("VECTOR", format!("{register}_v"));
    }

    pub fn line(&mut self, line: impl Display) {
        self.text += &format!("{:indent$}{line}\n", "", indent = 4 * self.depth);
    }

    pub fn paste(&mut self, text: &str) {
        self.text += text;
    }

    /// Writes `head { .. }`.
    pub fn block(&mut self, head: impl Display, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line("}");
    }

    /// Declares a vector of `dtype`, fills it lane by lane from the expression `value`, and returns
    /// its name. `value` may use the variable `lane`.
    pub fn by_lane(&mut self, dtype: DType, value: &str) -> String {
        let name = self.temporary();
        self.line(format!("{dtype}_v {name};"));
        self.line(format!("FOR_LANES {name}[lane] = {value};"));
        name
    }

    pub fn temporary(&mut self) -> String {
        self.temporaries += 1;
        format!("t{}", self.temporaries)
    }

    pub fn pointer(&self, buffer: IrBuffer) -> String {
        let at = self.buffers.iter().position(|other| other.0 == buffer);
        format!("b{}", at.expect("the kernel lists its buffers"))
    }

    pub fn index(&mut self, index: &IndexExpr) -> String {
        let reach = (index.max_value() - index.constant).saturating_add(index.constant.abs());
        self.max_index = self.max_index.max(reach);
        let term = |(atom, by): &(IndexFactor, i64)| match (self.atom(atom), by) {
            (atom, 1) => atom,
            (atom, by) => format!("{atom} * {by}"),
        };
        let sum = index.terms.iter().map(term).collect::<Vec<_>>().join(" + ");
        match index.constant {
            constant if sum.is_empty() => constant.to_string(),
            0 => sum,
            constant @ 1.. => format!("{sum} + {constant}"),
            constant => format!("{sum} - {}", -constant),
        }
    }

    fn atom(&mut self, atom: &IndexFactor) -> String {
        match atom {
            IndexFactor::Var(var, _) => name(*var).to_owned(),
            IndexFactor::Div(inner, by) => format!("DIV({}, {by})", self.index(inner)),
            IndexFactor::Mod(inner, by) => format!("MOD({}, {by})", self.index(inner)),
            IndexFactor::Lookup { source, at, len, bound } => {
                let indices = self.pointer(IrBuffer::Value(*source));
                format!("LOOKUP({indices}, {}, {len}, {bound})", self.index(at))
            }
        }
    }

    /// A C condition that is true if all the bounds checks `guards` pass, or `None` if there are
    /// none.
    pub fn condition<'a>(
        &mut self,
        guards: impl IntoIterator<Item = &'a BoundsGuard>,
    ) -> Option<String> {
        let test =
            |guard: &BoundsGuard| format!("BELOW({}, {})", self.index(&guard.index), guard.size);
        let tests: Vec<String> = guards.into_iter().map(test).collect();
        (!tests.is_empty()).then(|| tests.join(" && "))
    }

    /// An expression that gives `a` in the vector lanes that pass the bounds checks `guards`, and
    /// `b` in the others.
    pub fn choose(&mut self, guards: &[BoundsGuard], register: DType, a: &str, b: &str) -> String {
        if guards.iter().any(|guard| guard.index.uses(LoopVar::Lane)) {
            return format!("select_{register}({}, {a}, {b})", self.mask(guards, register));
        }
        self.condition(guards).map_or_else(|| a.to_owned(), |test| format!("{test} ? {a} : {b}"))
    }

    /// An expression that is 1 in the vector lanes that pass the bounds checks `guards`, and 0 in
    /// the others.
    fn mask(&mut self, guards: &[BoundsGuard], register: DType) -> String {
        if let Some(range) = self.lane_range(guards) {
            return format!("between_{register}({range})");
        }
        let condition = self.condition(guards).expect("no guards would be a range");
        self.by_lane(register, &condition)
    }

    /// Emits the declaration of value `id` of `body`. Its operands must already be declared.
    pub fn value(&mut self, body: &KernelBody, id: usize) {
        let register = body.values[id].register;
        let expression = match &body.values[id].instruction {
            IrInstruction::Constant(bits) => constant(f64::from_bits(*bits), register),
            IrInstruction::Load(from) => self.load(from),
            IrInstruction::Position(index) => {
                let position = self.index(index);
                self.by_lane(register, &position)
            }
            IrInstruction::Inside(guards) => self.mask(guards, register),
            IrInstruction::Apply(function, operands) => {
                let first = &body.values[operands[0]];
                let names: Vec<_> = operands.iter().map(|operand| format!("v{operand}")).collect();
                match (function, &first.instruction) {
                    (ScalarFunction::Select, IrInstruction::Inside(guards)) => {
                        self.choose(guards, register, &names[1], &names[2])
                    }
                    _ => format!("{}_{}({})", function.name(), first.register, names.join(", ")),
                }
            }
            IrInstruction::Scan(term) => format!("a{id} = add_{register}(a{id}, v{term})"),
            IrInstruction::Product => "product".to_owned(),
            IrInstruction::Reduce(..) => unreachable!("a reduction is declared after its loop"),
        };
        self.line(format!("const {register}_v v{id} = {expression};"));
    }
}

fn name(var: LoopVar) -> &'static str {
    match var {
        LoopVar::Axis(_) => unreachable!("axes are replaced by the variables of a layout"),
        LoopVar::Batch => "batch",
        LoopVar::Row => "row",
        LoopVar::Column => "column",
        LoopVar::Depth => "depth",
        LoopVar::Item => "item",
        LoopVar::Worker => "worker",
        LoopVar::Step => "step",
        LoopVar::Lane => "lane",
    }
}

/// An expression for a vector with `value` in every lane.
pub(super) fn constant(value: f64, register: DType) -> String {
    let value = crate::tensor::float::round(value, register);
    let literal = match value {
        f64::INFINITY => "PLUS_INFINITY".to_owned(),
        f64::NEG_INFINITY => "-PLUS_INFINITY".to_owned(),
        _ if value.is_nan() => "NOT_A_NUMBER".to_owned(),
        _ if register == DType::F32 => format!("{:?}f", value as f32),
        _ => format!("{value:?}"),
    };
    format!("fill_{register}({literal})")
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
