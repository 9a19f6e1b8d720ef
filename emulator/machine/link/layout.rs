//! Gives variables their addresses in shared memory, in a frame of local memory, or among a
//! kernel's arguments. Unused bytes lie between variables, so that an overrun is found.

use crate::job::Fault;
use crate::ptx::{Body, Module, Operand, Space, Variable};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// The offsets of a kernel's parameters, which follow each other as the fields of a C struct do.
pub fn packed(variables: &[Variable]) -> Vec<Range<usize>> {
    let place = |end: &mut usize, variable: &Variable| {
        let start = end.next_multiple_of(variable.alignment);
        *end = start + variable.bytes;
        Some(start..*end)
    };
    variables.iter().scan(0, place).collect()
}

/// The variables of one function in local memory.
#[derive(Default)]
pub struct Frame {
    pub variables: Vec<Range<usize>>,
    /// The end of the last variable and of the gap after it.
    end: usize,
}

impl Frame {
    /// The unused bytes around each variable. Frames are aligned to it too.
    const GAP: usize = 128;

    pub fn add(&mut self, variable: &Variable) -> Range<usize> {
        // A parameter of a call is only ever accessed by its name.
        let gap = if variable.space == Space::Local { Self::GAP } else { 0 };
        let start = (self.end + gap).next_multiple_of(variable.alignment.max(16));
        self.variables.push(start..start + variable.bytes);
        self.end = start + variable.bytes + gap;
        start..start + variable.bytes
    }

    pub fn bytes(&self) -> Result<usize, Fault> {
        match self.end {
            end @ 0..=crate::memory::MAX_STACK_BYTES => Ok((end + 1).next_multiple_of(Self::GAP)),
            end => Err(Fault::error(format!(
                "a device refuses a function with {end} bytes of local memory"
            ))),
        }
    }
}

pub struct SharedVariable {
    /// Its name in the source.
    pub name: String,
    pub bytes: Range<usize>,
}

pub struct SharedLayout {
    pub variables: Vec<SharedVariable>,
    /// The size of all static variables on a device.
    pub static_bytes: usize,
    /// The empty variable at whose address the dynamic shared memory starts, if the kernel uses any.
    pub dynamic: Option<SharedVariable>,
}

/// Identifies a variable by the position in its module of its function, if it has one, and by its
/// own position in that function or module.
pub type VariableKey = (Option<usize>, usize);

impl SharedLayout {
    /// The most bytes of static shared memory that a device allows.
    const MAX_STATIC_BYTES: usize = 48 << 10;

    /// All gaps together take no more than this. Then every address has 18 bits, as the descriptors
    /// of `wgmma` need.
    const GAPS: usize = 24 << 10;

    /// A device starts dynamic shared memory at this alignment if there is no static memory, and
    /// kernels with swizzled tiles rely on that.
    const DYNAMIC_ALIGNMENT: usize = 1024;

    /// The system's own shared memory, which comes before all variables.
    pub const RESERVED: Range<usize> = 64..448;

    /// Lays out the variables that these functions use. Also returns the address of each.
    pub fn new(
        module: &Module,
        bodies: &[(usize, Body<'_>)],
    ) -> Result<(Self, HashMap<VariableKey, u32>), Fault> {
        let used = used_variables(module, bodies);
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            used.into_iter().partition(|(_, variable)| variable.bytes == 0);
        let static_bytes =
            fixed.iter().fold(0usize, |end, (_, x)| end.next_multiple_of(x.alignment) + x.bytes);
        if fixed.iter().map(|(_, variable)| variable.bytes).sum::<usize>() > Self::MAX_STATIC_BYTES
        {
            return Err(Fault::error(format!(
                "a device refuses a kernel with {static_bytes} bytes of static shared memory: the limit is {}",
                Self::MAX_STATIC_BYTES
            )));
        }
        let gap = (Self::GAPS / (fixed.len() + 1)).min(1024);
        let (mut layout, mut addresses, mut end) =
            (Self { variables: vec![], static_bytes, dynamic: None }, HashMap::new(), 0);
        let mut operands = bodies
            .iter()
            .flat_map(|(_, body)| &body.instructions)
            .flat_map(|instruction| &instruction.operands);
        if operands.any(|operand| matches!(operand, Operand::Name(name, _) if name.starts_with("%reserved_smem"))) {
            layout.variables.push(SharedVariable { name: "reserved".into(), bytes: Self::RESERVED });
            end = Self::RESERVED.end;
        }
        for (key, variable) in fixed {
            let start = (end + gap).next_multiple_of(variable.alignment.max(16));
            end = start + variable.bytes;
            addresses.insert(key, start as u32);
            layout.variables.push(SharedVariable {
                name: source_name(&variable.name).into(),
                bytes: start..end,
            });
        }
        let start = (end + gap).next_multiple_of(Self::DYNAMIC_ALIGNMENT);
        for (key, variable) in dynamic {
            addresses.insert(key, start as u32);
            layout.dynamic = Some(SharedVariable {
                name: source_name(&variable.name).into(),
                bytes: start..start,
            });
        }
        Ok((layout, addresses))
    }

    /// Each variable with its bytes, in a launch that has this much dynamic shared memory.
    pub fn with_dynamic(&self, bytes: usize) -> impl Iterator<Item = (&str, Range<usize>)> + Clone {
        let dynamic =
            self.dynamic.iter().map(move |x| (&*x.name, x.bytes.start..x.bytes.start + bytes));
        self.variables.iter().map(|x| (&*x.name, x.bytes.clone())).chain(dynamic)
    }
}

fn used_variables<'a>(
    module: &'a Module,
    bodies: &'a [(usize, Body<'_>)],
) -> BTreeMap<VariableKey, &'a Variable> {
    let is_shared = |entry: &(usize, &Variable)| entry.1.space == Space::Shared;
    let of_module = module.variables.iter().enumerate().filter(is_shared);
    let of_module = HashMap::<_, _>::from_iter(
        of_module.map(|(at, variable)| (&*variable.name, (at, variable))),
    );
    let mut used = BTreeMap::new();
    for (function, body) in bodies {
        let own = body.variables.iter().enumerate().filter(is_shared);
        used.extend(own.map(|(at, variable)| ((Some(*function), at), variable)));
        for operand in body.instructions.iter().flat_map(|instruction| &instruction.operands) {
            operand.walk(&mut |operand| {
                if let Operand::Name(name, None) = operand {
                    used.extend(of_module.get(name).map(|&(at, variable)| ((None, at), variable)));
                }
            });
        }
    }
    used
}

/// The identifier at the end of a mangled name, such as `tile` in `_ZZ6matmulPfE4tile`. A name that
/// is not mangled is returned whole.
pub fn source_name(symbol: &str) -> &str {
    let identifier = |start: usize| {
        let rest = &symbol[start..];
        let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (name, end) =
            rest.split_at_checked(length.parse().ok().filter(|&length| length > 0)?)?;
        // `E` closes a namespace, and `_0` numbers variables that have the same name.
        end.chars().all(|c| c == 'E' || c == '_' || c.is_ascii_digit()).then_some(name)
    };
    let starts = (0..symbol.len()).filter(|_| symbol.starts_with("_Z") && symbol.is_ascii());
    starts.into_iter().find_map(identifier).unwrap_or(symbol)
}
