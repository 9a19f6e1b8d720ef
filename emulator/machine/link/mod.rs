//! Turns a kernel's PTX, with every function that it calls, into one list of steps.

mod flow;
mod layout;
mod module;
mod slots;

pub use flow::Purpose;
pub use layout::{SharedLayout, VariableKey};
pub use module::LoadedModule;

use crate::isa::{self, Action, Constants, Symbols};
use crate::job::Fault;
use crate::memory::PARAMETERS;
use crate::ptx::{Body, Function, Location, Operand, Space};
use crate::registers::{Banks, Condition, Slot};
use std::collections::HashMap;
use std::ops::Range;

/// A kernel that is ready to run.
pub struct Kernel {
    pub steps: Vec<Step>,
    /// Where each step came from.
    pub sites: Vec<Site>,
    pub locations: Vec<Location>,
    /// The kernel is the last.
    pub routines: Vec<Routine>,
    pub constants: Banks,
    /// The numbers of narrow and of wide slots that a warp needs.
    pub slot_counts: [u32; 2],
    pub shared: SharedLayout,
    /// The bytes of each parameter in the block of arguments.
    pub parameters: Vec<Range<usize>>,
}

pub struct Step {
    pub action: Action,
    pub guard: Option<Condition>,
    /// Of the lanes of a warp that have diverged, those at the lowest rank run first. That lets
    /// them catch up with the others.
    pub rank: u32,
    /// True if lanes can reach this step other than from the one before it.
    pub is_join: bool,
}

#[derive(Clone, Copy)]
pub struct Site {
    /// The line in the PTX.
    pub line: u32,
    /// The position in `Kernel::locations` of the source code.
    pub location: Option<usize>,
}

/// A function that is a part of a kernel. Each has registers of its own.
pub struct Routine {
    /// The position of the function in its module.
    pub function: usize,
    /// The position of its first step.
    pub start: u32,
    /// The indices of its narrow and of its wide slots.
    pub slots: [Range<u32>; 2],
    /// The bytes of each variable in its frame of local memory, in order.
    pub variables: Vec<Range<usize>>,
    pub frame_bytes: usize,
    pub parameters: Vec<Place>,
    pub results: Vec<Place>,
}

/// Where an argument or a result of a call is.
#[derive(Clone)]
pub enum Place {
    Register(Slot),
    /// These bytes of the function's frame.
    Frame(Range<usize>),
}

impl Routine {
    /// The register that holds the address of the function's frame.
    pub fn frame(&self) -> Slot {
        Slot { is_wide: true, index: self.slots[1].start }
    }
}

impl Kernel {
    pub fn entry(&self) -> &Routine {
        self.routines.last().expect("there is always the kernel itself")
    }

    /// Links the kernel at this position in its module.
    pub fn link(module: &LoadedModule, entry: usize) -> Result<Self, Fault> {
        let bodies = reachable(module, entry)?;
        let (shared, shared_addresses) = SharedLayout::new(&module.ptx, &bodies)?;
        let parameters = layout::packed(&module.ptx.functions[entry].parameters);
        let mut kernel = Self {
            steps: vec![],
            sites: vec![],
            locations: vec![],
            routines: vec![],
            constants: Banks::default(),
            slot_counts: [Slot::RESERVED; 2],
            shared,
            parameters,
        };
        let mut constants = Constants::default();
        for (function, body) in &bodies {
            kernel.add(module, *function, body, &shared_addresses, &mut constants)?;
        }
        Ok(Self { constants: constants.into_banks(), ..kernel })
    }

    fn add(
        &mut self,
        module: &LoadedModule,
        function: usize,
        body: &Body<'_>,
        shared_addresses: &HashMap<VariableKey, u32>,
        constants: &mut Constants,
    ) -> Result<(), Fault> {
        let is_kernel = module.ptx.functions[function].is_kernel;
        let first_slots = self.slot_counts;
        // The first wide slot holds the address of the frame.
        self.slot_counts[1] += 1;
        let registers = slots::assign(body, &mut self.slot_counts);
        let mut frame = layout::Frame::default();
        let variables = Vec::from_iter(body.variables.iter().enumerate().map(|(at, variable)| {
            match self.parameters.get(at).filter(|_| is_kernel) {
                Some(bytes) => {
                    isa::Symbol::At(Space::Parameter, PARAMETERS.address(bytes.start as u32))
                }
                None if variable.space == Space::Shared => {
                    isa::Symbol::At(Space::Shared, shared_addresses[&(Some(function), at)].into())
                }
                None => isa::Symbol::InFrame(frame.add(variable)),
            }
        }));
        let mut routine = Routine {
            function,
            start: self.steps.len() as u32,
            slots: [0, 1].map(|bank| first_slots[bank]..self.slot_counts[bank]),
            frame_bytes: frame.bytes()?,
            variables: frame.variables,
            parameters: vec![],
            results: vec![],
        };
        let symbols = Symbols {
            module,
            body,
            is_kernel,
            start: routine.start,
            frame: routine.frame(),
            registers: &registers,
            variables: &variables,
            shared_addresses,
            purposes: &flow::purposes(body),
        };
        let places = |all: &[Operand<'_>]| all.iter().filter_map(|x| symbols.place(x)).collect();
        (routine.parameters, routine.results) = (places(&body.parameters), places(&body.results));

        let first_location = self.locations.len();
        let moved = |location: Option<usize>| location.map(|at| first_location + at);
        self.locations
            .extend(body.locations.iter().map(|at| Location { caller: moved(at.caller), ..*at }));
        for (instruction, (rank, is_join)) in body.instructions.iter().zip(flow::ranks(body)) {
            let (action, guard) = isa::decode(instruction, &symbols, constants);
            self.steps.push(Step { action, guard, rank: routine.start + rank, is_join });
            self.sites.push(Site { line: instruction.line, location: moved(instruction.location) });
        }
        self.routines.push(routine);
        Ok(())
    }
}

/// The kernel and the functions that it may call, each with its position in the module. A function
/// comes before its callers, unless they are recursive.
fn reachable(module: &LoadedModule, entry: usize) -> Result<Vec<(usize, Body<'_>)>, Fault> {
    let functions = &module.ptx.functions;
    let is_callable = |function: &Function| function.is_defined() && !function.is_kernel;
    let (mut bodies, mut is_seen) = (vec![], vec![false; functions.len()]);
    let mut pending = vec![(entry, None)];
    while let Some((function, parsed)) = pending.pop() {
        if let Some(body) = parsed {
            bodies.push((function, body));
        } else if !std::mem::replace(&mut is_seen[function], true) {
            let body = module.ptx.body(&functions[function])?;
            let mut callees = vec![];
            for call in body.instructions.iter().filter(|instruction| instruction.opcode == "call")
            {
                match call.operands.iter().find(|operand| !matches!(operand, Operand::Vector(_))) {
                    Some(Operand::Name(name, _)) => callees.extend(module.ptx.function(name)),
                    // A pointer may lead to any function.
                    _ => callees = (0..functions.len()).collect(),
                }
            }
            pending.push((function, Some(body)));
            pending.extend(
                callees.into_iter().filter(|&at| is_callable(&functions[at])).map(|at| (at, None)),
            );
        }
    }
    Ok(bodies)
}
