//! The top level of a PTX module. The body of a function is parsed only when a launch needs it,
//! since one module can hold hundreds of kernels.

use super::lexer::{Lexer, Token};
use super::{Body, Result, Space, Variable};
use std::collections::HashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Module {
    text: String,
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    /// The path of each source file that `.loc` refers to by number.
    pub files: HashMap<u32, String>,
    /// The compute capability that the module was built for, such as 90.
    pub target: u32,
    function_positions: HashMap<String, usize>,
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// The most threads in a block, from `__launch_bounds__`.
    pub max_threads: Option<usize>,
    pub required_block: Option<[usize; 3]>,
    pub required_cluster: Option<[usize; 3]>,
    /// True if the grid of a launch counts clusters, and not blocks.
    pub counts_clusters: bool,
    /// Where the body is in the text, and its first line. `None` if the function is only declared.
    body: Option<(Range<usize>, u32)>,
}

impl Function {
    pub fn is_defined(&self) -> bool {
        self.body.is_some()
    }
}

impl Module {
    pub fn parse(text: String) -> Result<Self> {
        let (mut module, mut lexer) = (Self::default(), Lexer::new(&text, 1));
        if lexer.token != Token::Dotted("version") {
            return lexer.expected("`.version`, with which PTX starts");
        }
        while lexer.token != Token::End {
            module.directive(&mut lexer, text.len())?;
        }
        Ok(Self { text, ..module })
    }

    /// The position in `functions` of the one with this name.
    pub fn function(&self, name: &str) -> Option<usize> {
        self.function_positions.get(name).copied()
    }

    /// Parses the body of a function. One that is only declared has an empty body.
    pub fn body(&self, function: &Function) -> Result<Body<'_>> {
        let (range, line) = function.body.clone().unwrap_or_default();
        Body::parse(Lexer::new(&self.text[range], line), function)
    }

    fn directive(&mut self, lexer: &mut Lexer<'_>, text_length: usize) -> Result<()> {
        let Token::Dotted(directive) = lexer.token else { return lexer.expected("a directive") };
        if Space::named(directive).is_some() {
            self.variables.extend(lexer.variables()?);
            return Ok(());
        }
        let start = lexer.clone();
        lexer.advance();
        match directive {
            "visible" | "extern" | "weak" | "common" => {}
            "version" => _ = lexer.advance(),
            "target" => self.target = target(lexer)?,
            "address_size" if lexer.count()? == 64 => {}
            "address_size" => return start.error("the emulator has only 64-bit addresses"),
            "file" => self.files.extend([file(lexer)?]),
            "pragma" => lexer.skip_past(';')?,
            // Sections hold only information for debuggers.
            "section" => {
                lexer.advance();
                skip_braces(lexer)?;
            }
            "alias" => {
                let (alias, _, original) = (lexer.word()?, lexer.expect(',')?, lexer.word()?);
                let position = self.function(original);
                self.function_positions.extend(position.map(|position| (alias.into(), position)));
                lexer.expect(';')?;
            }
            "entry" | "func" => self.add(function(lexer, directive == "entry", text_length)?),
            _ => return start.error(format!("the emulator lacks the directive `.{directive}`")),
        }
        Ok(())
    }

    /// Adds a function. A definition replaces an earlier declaration.
    fn add(&mut self, function: Function) {
        match self.function(&function.name) {
            Some(at) if function.is_defined() => self.functions[at] = function,
            Some(_) => {}
            None => {
                self.function_positions.insert(function.name.clone(), self.functions.len());
                self.functions.push(function);
            }
        }
    }
}

fn target(lexer: &mut Lexer<'_>) -> Result<u32> {
    let start = lexer.clone();
    let digits = lexer.word()?.trim_matches(|c: char| !c.is_ascii_digit());
    while lexer.eat(',') {
        lexer.word()?;
    }
    digits.parse().or_else(|_| start.expected("a target such as `sm_90`"))
}

fn file(lexer: &mut Lexer<'_>) -> Result<(u32, String)> {
    let number = lexer.count()?;
    let mut path = std::path::PathBuf::new();
    // Some compilers give the folder and the name as two strings.
    while let Token::Quoted(part) = lexer.token {
        path.push(part);
        lexer.advance();
    }
    while lexer.eat(',') {
        lexer.integer()?;
    }
    Ok((number, path.to_string_lossy().into()))
}

/// Moves past a `{`, its contents and its `}`. Returns the length of the text that follows.
fn skip_braces(lexer: &mut Lexer<'_>) -> Result<usize> {
    if lexer.token != Token::Symbol('{') {
        return lexer.expected("`{`");
    }
    lexer.skip_to_closing_brace()?;
    let remaining = lexer.remaining();
    lexer.advance();
    Ok(remaining)
}

fn function(lexer: &mut Lexer<'_>, is_kernel: bool, text_length: usize) -> Result<Function> {
    let variables = |lexer: &mut Lexer<'_>| match lexer.eat('(') {
        true => lexer.list(')', Lexer::variable),
        false => Ok(vec![]),
    };
    let (results, name, parameters) = (variables(lexer)?, lexer.word()?.into(), variables(lexer)?);
    let mut function = Function { name, is_kernel, results, parameters, ..Function::default() };
    while let Some(directive) = lexer.dotted() {
        match directive {
            "maxntid" => {
                function.max_threads =
                    Some(sizes(lexer)?.into_iter().fold(1, usize::saturating_mul));
            }
            "reqntid" => function.required_block = Some(sizes(lexer)?),
            "reqnctapercluster" => function.required_cluster = Some(sizes(lexer)?),
            // These only guide the assembler.
            "abi_preserve"
            | "abi_preserve_control"
            | "minnctapersm"
            | "maxnctapersm"
            | "maxnreg"
            | "maxclusterrank" => _ = lexer.count()?,
            "blocksareclusters" => function.counts_clusters = true,
            "noreturn" | "explicitcluster" => {}
            "pragma" => lexer.skip_past(';')?,
            _ => return lexer.error(format!("the emulator lacks the directive `.{directive}`")),
        }
    }
    if !lexer.eat(';') {
        let (start, line) = (text_length - lexer.remaining(), lexer.line);
        let end = text_length - skip_braces(lexer)?;
        function.body = Some((start..end - 1, line));
    }
    Ok(function)
}

/// Parses one to three sizes. The others are 1.
fn sizes(lexer: &mut Lexer<'_>) -> Result<[usize; 3]> {
    let mut sizes = [lexer.count()? as usize, 1, 1];
    for size in &mut sizes[1..] {
        if lexer.eat(',') {
            *size = lexer.count()? as usize;
        }
    }
    Ok(sizes)
}
