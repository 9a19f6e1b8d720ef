//! A module whose variables have their places in memory.

use super::Kernel;
use super::layout::source_name;
use crate::job::{Buffer, Fault, Role};
use crate::memory::{FUNCTIONS, GlobalMemory};
use crate::ptx::{Initializer, Module, Space, SyntaxError, Variable};
use std::collections::HashMap;
use std::sync::OnceLock;

pub struct LoadedModule {
    pub ptx: Module,
    /// The position in `ptx.variables` of each variable.
    positions: HashMap<String, usize>,
    /// The address of each variable in global or constant memory.
    addresses: Vec<Option<u64>>,
    /// Each kernel that has been launched, by its position in `ptx.functions`.
    kernels: Vec<OnceLock<Result<Kernel, Fault>>>,
}

impl LoadedModule {
    pub fn load(text: String, memory: &mut GlobalMemory) -> Result<Self, Fault> {
        let ptx = Module::parse(text)?;
        let allocate = |variable: &Variable| {
            if !matches!(variable.space, Space::Global | Space::Constant) {
                return Ok(None);
            }
            let role =
                if variable.space == Space::Constant { Role::Constant } else { Role::Scratch };
            let (name, contents) =
                (format!("`{}`", source_name(&variable.name)), vec![0; variable.bytes]);
            let element_bytes = variable.ty.bytes();
            let place = if variable.is_managed {
                GlobalMemory::share_with_host
            } else {
                GlobalMemory::allocate
            };
            place(memory, Buffer { name, contents, element_bytes, start: 0, role }).map(Some)
        };
        let module = Self {
            addresses: ptx.variables.iter().map(allocate).collect::<Result<_, _>>()?,
            positions: ptx
                .variables
                .iter()
                .map(|variable| variable.name.clone())
                .zip(0..)
                .collect(),
            kernels: ptx.functions.iter().map(|_| OnceLock::new()).collect(),
            ptx,
        };
        for (variable, address) in module.ptx.variables.iter().zip(&module.addresses) {
            if let Some(address) = *address {
                module.initialise(
                    variable,
                    memory.bytes(address, variable.bytes).map_err(Fault::error)?,
                )?;
            }
        }
        Ok(module)
    }

    fn initialise(&self, variable: &Variable, bytes: &mut [u8]) -> Result<(), SyntaxError> {
        for (initializer, element) in
            variable.initializers.iter().zip(bytes.chunks_mut(variable.ty.bytes()))
        {
            let value = match initializer {
                Initializer::Number(number) => number.bits(variable.ty),
                Initializer::Address { name, offset, shift } => {
                    let unknown = || SyntaxError {
                        line: variable.line,
                        message: format!("`{name}` is not defined"),
                    };
                    self.address(name).ok_or_else(unknown)?.wrapping_add_signed(*offset) >> shift
                }
            };
            element.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, value)| *byte = value);
        }
        Ok(())
    }

    /// The position in `ptx.variables` of the variable with this name.
    pub fn variable(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The address of a function, or of a variable in global or constant memory.
    pub fn address(&self, name: &str) -> Option<u64> {
        match self.variable(name) {
            Some(at) => self.addresses[at],
            None => self.ptx.function(name).map(|at| FUNCTIONS.address(at as u32)),
        }
    }

    /// The kernel with this name in the PTX. It is linked on first use.
    pub fn kernel(&self, symbol: &str) -> Result<&Kernel, Fault> {
        let functions = &self.ptx.functions;
        let Some(at) = self
            .ptx
            .function(symbol)
            .filter(|&at| functions[at].is_kernel && functions[at].is_defined())
        else {
            return Err(Fault::error(format!("the PTX has no kernel `{symbol}`")));
        };
        self.kernels[at].get_or_init(|| Kernel::link(self, at)).as_ref().map_err(Fault::clone)
    }
}
