//! The body of a function, with every name resolved in its scope.

use super::lexer::{Lexer, Token};
use super::operands::MAX_DEPTH;
use super::{Function, Operand, Result, Space, Type, Variable};
use std::collections::HashMap;

#[derive(Default)]
pub struct Body<'a> {
    pub instructions: Vec<Instruction<'a>>,
    /// The type of each register that is used.
    pub registers: Vec<Type>,
    /// The variables that the function declares, also in its signature.
    pub variables: Vec<Variable>,
    /// The register or variable of each parameter.
    pub parameters: Vec<Operand<'a>>,
    pub results: Vec<Operand<'a>>,
    pub locations: Vec<Location>,
}

pub struct Instruction<'a> {
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
    /// The `p` or `!p` of `@p`.
    pub guard: Option<Operand<'a>>,
    /// The line in the PTX.
    pub line: u32,
    /// The position in `Body::locations` of the source code that the instruction came from.
    pub location: Option<usize>,
}

/// A place in a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A place in the source, with the chain of inlined calls that led there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub position: Position,
    /// The position in the list of locations of the call that was inlined.
    pub caller: Option<usize>,
}

/// The names that one pair of braces declares.
#[derive(Default)]
struct Scope<'a> {
    first_instruction: usize,
    names: HashMap<String, Operand<'a>>,
    /// For each declaration like `%r<9>`, its prefix, its count and its type.
    numbered: Vec<(String, u32, Type)>,
    labels: HashMap<&'a str, usize>,
    /// The lists of labels that `brx.idx` chooses from.
    label_lists: HashMap<&'a str, Vec<&'a str>>,
}

#[derive(Default)]
struct BodyParser<'a> {
    body: Body<'a>,
    scopes: Vec<Scope<'a>>,
    location: Option<usize>,
    location_positions: HashMap<Location, usize>,
    /// The latest location at each position. `inlined_at` names its caller by position alone.
    latest: HashMap<Position, usize>,
}

impl<'a> Body<'a> {
    pub(super) fn parse(mut lexer: Lexer<'a>, function: &Function) -> Result<Self> {
        let mut parser = BodyParser { scopes: vec![Scope::default()], ..BodyParser::default() };
        let mut declare =
            |all: &[Variable]| all.iter().map(|x| parser.declare(x.clone())).collect();
        let (parameters, results) = (declare(&function.parameters), declare(&function.results));
        while lexer.token != Token::End {
            parser.statement(&mut lexer)?;
        }
        parser.close_scope();
        // Running past the last instruction returns.
        parser.body.instructions.push(Instruction {
            opcode: "ret",
            modifiers: vec![],
            operands: vec![],
            guard: None,
            line: lexer.line,
            location: parser.location,
        });
        Ok(Self { parameters, results, ..parser.body })
    }

    /// Adds a register. One of 128 bits becomes a vector of two.
    fn new_register(&mut self, ty: Type) -> Operand<'a> {
        if ty.bits() == 128 {
            return Operand::Vector(vec![
                self.new_register(Type::B64),
                self.new_register(Type::B64),
            ]);
        }
        self.registers.push(ty);
        Operand::Register(self.registers.len() - 1)
    }
}

impl Instruction<'_> {
    /// The opcode with its modifiers, such as `add.rn.f32`.
    pub fn name(&self) -> String {
        [&[self.opcode], &self.modifiers[..]].concat().join(".")
    }

    /// The positions of the instructions that this one may branch to.
    pub fn targets(&self) -> &[usize] {
        match self.operands.last() {
            Some(Operand::Labels(targets)) => targets,
            _ => &[],
        }
    }

    /// The operand that the instruction writes, and those that it reads.
    pub fn result_and_sources(&self) -> (Option<&Operand<'_>>, &[Operand<'_>]) {
        let reads_first = match self.opcode {
            "bar" | "barrier" => !self.modifiers.contains(&"red"),
            // `wgmma` adds to its first operand, and a call may have no results.
            "brx" | "call" | "nanosleep" | "wgmma" => true,
            _ => matches!(self.operands.first(), None | Some(Operand::Memory(_))),
        };
        match self.operands.split_first() {
            Some((first, rest)) if !reads_first => (Some(first), rest),
            _ => (None, &self.operands),
        }
    }
}

impl<'a> BodyParser<'a> {
    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the function's own scope stays open")
    }

    fn statement(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        match lexer.token {
            Token::Symbol(';') => _ = lexer.advance(),
            Token::Symbol('{') if self.scopes.len() < MAX_DEPTH => {
                lexer.advance();
                let first_instruction = self.body.instructions.len();
                self.scopes.push(Scope { first_instruction, ..Scope::default() });
            }
            Token::Symbol('}') if self.scopes.len() > 1 => {
                lexer.advance();
                self.close_scope();
            }
            Token::Dotted("loc") => self.source_line(lexer)?,
            Token::Dotted("pragma") => lexer.skip_past(';')?,
            Token::Dotted(name) if Space::named(name).is_some() => {
                lexer.variables()?.into_iter().for_each(|variable| _ = self.declare(variable));
            }
            Token::Word(_) | Token::Symbol('@') => self.instruction_or_label(lexer)?,
            _ => return lexer.expected("an instruction"),
        }
        Ok(())
    }

    fn declare(&mut self, variable: Variable) -> Operand<'a> {
        let name = variable.name.clone();
        let operand = match (variable.space, variable.numbered) {
            (Space::Register, Some(count)) => {
                self.scope().numbered.push((name, count, variable.ty));
                return Operand::Sink;
            }
            (Space::Register, None) => match variable.bytes / variable.ty.bytes() {
                count @ (2 | 4) => Operand::Vector(
                    (0..count).map(|_| self.body.new_register(variable.ty)).collect(),
                ),
                _ => self.body.new_register(variable.ty),
            },
            _ => {
                self.body.variables.push(variable);
                Operand::Variable(self.body.variables.len() - 1)
            }
        };
        self.scope().names.insert(name, operand.clone());
        operand
    }

    fn resolve(&mut self, name: &'a str, suffix: Option<&'a str>) -> Operand<'a> {
        let declared = self.scopes.iter_mut().rev().find_map(|scope| {
            if let Some(operand) = scope.names.get(name) {
                return Some(operand.clone());
            }
            let ty = scope.numbered.iter().find_map(|(prefix, count, ty)| {
                (name.strip_prefix(&**prefix)?.parse::<u32>().ok()? < *count).then_some(*ty)
            })?;
            let register = self.body.new_register(ty);
            scope.names.insert(name.into(), register.clone());
            Some(register)
        });
        match (declared, suffix) {
            (Some(Operand::Register(register)), Some(part)) => Operand::Part(register, part),
            (Some(Operand::Vector(elements)), Some(axis)) => {
                let element =
                    ["x", "y", "z", "w"].iter().zip(elements).find(|(name, _)| **name == axis);
                element.map_or(Operand::Name(name, suffix), |(_, element)| element)
            }
            (Some(operand), None) => operand,
            _ => Operand::Name(name, suffix),
        }
    }

    /// Resolves the branches to the labels of the innermost scope, which may follow their uses.
    fn close_scope(&mut self) {
        let Some(scope) = self.scopes.pop().filter(|scope| !scope.labels.is_empty()) else {
            return;
        };
        for instruction in &mut self.body.instructions[scope.first_instruction..] {
            if matches!(instruction.opcode, "bra" | "brx")
                && let Some(operand) = instruction.operands.last_mut()
                && let Operand::Name(name, None) = *operand
            {
                let names = scope.label_lists.get(name).cloned().unwrap_or_else(|| vec![name]);
                let targets = names.iter().map(|name| scope.labels.get(name).copied());
                if let Some(targets) = targets.collect() {
                    *operand = Operand::Labels(targets);
                }
            }
        }
    }

    fn instruction_or_label(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let line = lexer.line;
        let mut operand = |lexer: &mut Lexer<'a>| {
            lexer.operand(&mut |name, suffix| self.resolve(name, suffix), 0)
        };
        let guard = if lexer.eat('@') { Some(operand(lexer)?) } else { None };
        let opcode = lexer.word()?;
        if guard.is_none() && lexer.eat(':') {
            return self.label(opcode, lexer);
        }
        let modifiers = std::iter::from_fn(|| lexer.dotted()).collect();
        let operands = lexer.list(';', |lexer| match opcode == "call" && lexer.eat('(') {
            true => lexer.list(')', &mut operand).map(Operand::Vector),
            false => operand(lexer),
        })?;
        let location = self.location;
        self.body.instructions.push(Instruction {
            opcode,
            modifiers,
            operands,
            guard,
            line,
            location,
        });
        Ok(())
    }

    fn label(&mut self, name: &'a str, lexer: &mut Lexer<'a>) -> Result<()> {
        match lexer.token {
            Token::Dotted("branchtargets") => {
                lexer.advance();
                self.scope().label_lists.insert(name, lexer.list(';', Lexer::word)?);
            }
            // A call is checked against the function that it reaches, so these are not needed.
            Token::Dotted("callprototype" | "calltargets") => lexer.skip_past(';')?,
            _ => {
                let position = self.body.instructions.len();
                if self.scope().labels.insert(name, position).is_some() {
                    return lexer.error(format!("the label `{name}` is defined twice"));
                }
            }
        }
        Ok(())
    }

    /// Parses `.loc file line column`, and its optional `function_name` and `inlined_at`.
    fn source_line(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let position = |lexer: &mut Lexer<'_>| {
            Ok(Position { file: lexer.count()?, line: lexer.count()?, column: lexer.count()? })
        };
        lexer.advance();
        let mut location = Location { position: position(lexer)?, caller: None };
        if lexer.eat(',') {
            lexer.skip_past(',')?;
            lexer.word()?;
            let position = position(lexer)?;
            let known = self.latest.get(&position).copied();
            location.caller = known.or_else(|| Some(self.add(Location { position, caller: None })));
        }
        self.location = Some(self.add(location));
        Ok(())
    }

    /// Returns the position of `location` in the body's list, which holds each location once.
    fn add(&mut self, location: Location) -> usize {
        let at = *self.location_positions.entry(location).or_insert_with(|| {
            self.body.locations.push(location);
            self.body.locations.len() - 1
        });
        self.latest.insert(location.position, at);
        at
    }
}
