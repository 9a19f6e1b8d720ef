//! Splits PTX into tokens.

use super::{Result, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// An identifier or an opcode.
    Word(&'a str),
    /// A directive or a modifier, without its leading dot.
    Dotted(&'a str),
    Number(&'a str),
    /// A string, without its quotes.
    Quoted(&'a str),
    Symbol(char),
    End,
}

/// A position in PTX text, with the token that stands there.
#[derive(Clone)]
pub struct Lexer<'a> {
    /// The text after `token`.
    rest: &'a str,
    pub token: Token<'a>,
    pub line: u32,
}

impl<'a> Lexer<'a> {
    /// Starts at the first token of `text`, which begins on line number `line`.
    pub fn new(text: &'a str, line: u32) -> Self {
        let mut lexer = Self { rest: text, token: Token::End, line };
        lexer.advance();
        lexer
    }

    /// The length in bytes of the text after the current token.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Returns the current token, and moves to the next.
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        let bytes = self.rest.as_bytes();
        let next = match bytes {
            [] => Token::End,
            [b'0'..=b'9', ..] => Token::Number(self.cut(number_length(bytes))),
            [b'.', ..] => Token::Dotted(&self.cut(1 + word_length(&bytes[1..]))[1..]),
            [first, ..] if is_word_byte(*first) || *first == b'%' => {
                Token::Word(self.cut(1 + word_length(&bytes[1..])))
            }
            [b'"', rest @ ..] => {
                let length = rest.iter().take_while(|byte| !b"\"\n".contains(byte)).count();
                Token::Quoted(self.cut((length + 2).min(bytes.len())).trim_matches('"'))
            }
            _ => {
                let symbol = self.rest.chars().next().unwrap_or_default();
                self.cut(symbol.len_utf8());
                Token::Symbol(symbol)
            }
        };
        std::mem::replace(&mut self.token, next)
    }

    fn cut(&mut self, length: usize) -> &'a str {
        let (head, rest) = self.rest.split_at(length);
        self.rest = rest;
        head
    }

    fn skip_blanks(&mut self) {
        loop {
            let length = match self.rest.as_bytes() {
                [b' ' | b'\t' | b'\r' | b'\n' | 0, ..] => 1,
                [0xef, 0xbb, 0xbf, ..] => 3,
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => self.rest[2..].find("*/").map_or(self.rest.len(), |at| at + 4),
                _ => return,
            };
            self.line += self.cut(length).bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(SyntaxError { line: self.line, message: message.into() })
    }

    pub fn expected<T>(&self, wanted: &str) -> Result<T> {
        let found = match self.token {
            Token::Word(text) | Token::Number(text) => format!("`{text}`"),
            Token::Dotted(text) => format!("`.{text}`"),
            Token::Quoted(_) => "a string".into(),
            Token::Symbol(symbol) => format!("`{}`", symbol.escape_debug()),
            Token::End => "the end of the text".into(),
        };
        self.error(format!("expected {wanted}, but found {found}"))
    }

    /// Moves past the current token if it is `symbol`.
    pub fn eat(&mut self, symbol: char) -> bool {
        self.token == Token::Symbol(symbol) && self.advance() != Token::End
    }

    pub fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(word)
    }

    /// Moves past the current token if it is a directive or a modifier, and returns its name.
    pub fn dotted(&mut self) -> Option<&'a str> {
        let Token::Dotted(name) = self.token else { return None };
        self.advance();
        Some(name)
    }

    /// Parses a list of items that commas separate, and its closing symbol.
    pub fn list<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![];
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Moves past the next `symbol`.
    pub fn skip_past(&mut self, symbol: char) -> Result<()> {
        while self.token != Token::Symbol(symbol) && self.token != Token::End {
            self.advance();
        }
        self.expect(symbol)
    }

    /// Moves to the `}` that closes the current `{`.
    pub fn skip_to_closing_brace(&mut self) -> Result<()> {
        let (mut depth, line) = (0, self.line);
        loop {
            match self.token {
                Token::Symbol('{') => depth += 1,
                Token::Symbol('}') if depth == 1 => return Ok(()),
                Token::Symbol('}') => depth -= 1,
                Token::End => {
                    return Err(SyntaxError { line, message: "`{` is not closed".into() });
                }
                _ => {}
            }
            self.advance();
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

/// The length of an identifier or of a modifier such as `shared::cta`.
fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match bytes[length..] {
            [byte, ..] if is_word_byte(byte) => 1,
            [b':', b':', ..] => 2,
            _ => return length,
        };
    }
}

fn number_length(bytes: &[u8]) -> usize {
    let is_decimal = !bytes.get(1).is_some_and(|prefix| b"xXfFdD".contains(prefix));
    let continues = |at: &usize| match bytes[*at] {
        b'+' | b'-' => is_decimal && b"eE".contains(&bytes[at - 1]),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    1 + (1..bytes.len()).take_while(continues).count()
}
