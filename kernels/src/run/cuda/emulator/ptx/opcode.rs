//! An instruction's name, and the words after its dots.

/// A type of PTX, as the runner knows it.
#[derive(Clone, Copy)]
pub(super) struct Type {
    name: &'static str,
    /// The size of one number.
    pub bits: usize,
    pub is_pair: bool,
}

impl Type {
    pub fn is_float(self) -> bool {
        !self.name.starts_with(['S', 'U'])
    }

    /// The unsigned integer that fills the same register.
    pub fn as_bits(self) -> Self {
        if self.is_pair {
            Self::named(&format!("u{}", 2 * self.bits)).unwrap_or(self)
        } else {
            self
        }
    }

    fn named(word: &str) -> Option<Self> {
        const TYPES: [(&str, usize); 17] = [
            ("S4", 4),
            ("U4", 4),
            ("S8", 8),
            ("U8", 8),
            ("S16", 16),
            ("U16", 16),
            ("S32", 32),
            ("U32", 32),
            ("S64", 64),
            ("U64", 64),
            ("E4M3", 8),
            ("E5M2", 8),
            ("F16", 16),
            ("BF16", 16),
            ("TF32", 32),
            ("F32", 32),
            ("F64", 64),
        ];
        let one = match word.strip_suffix("x2").unwrap_or(word) {
            "pred" => "u8".into(),
            bits @ ("b8" | "b16" | "b32" | "b64") => bits.replace('b', "u"),
            other => other.into(),
        };
        let &(name, bits) = TYPES.iter().find(|known| known.0.to_lowercase() == one)?;
        Some(Self { name, bits, is_pair: word.ends_with("x2") })
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "parity::{}", self.name)
    }
}

/// The words that the runner takes as modifiers, with its names for them.
const MODIFIERS: [(&str, &str); 30] = [
    ("rn", "RN"),
    ("rz", "RZ"),
    ("rm", "RM"),
    ("rp", "RP"),
    ("rna", "RNA"),
    ("rni", "RN INTEGRAL"),
    ("rzi", "RZ INTEGRAL"),
    ("rmi", "RM INTEGRAL"),
    ("rpi", "RP INTEGRAL"),
    ("ftz", "FTZ"),
    ("sat", "SAT"),
    ("satfinite", "SATFINITE"),
    ("relu", "RELU"),
    ("NaN", "KEEP_NAN"),
    ("hi", "HI"),
    ("wide", "WIDE"),
    ("eq", "EQUAL"),
    ("ne", "LESS GREATER"),
    ("lt", "LESS"),
    ("le", "LESS EQUAL"),
    ("gt", "GREATER"),
    ("ge", "GREATER EQUAL"),
    ("equ", "EQUAL UNORDERED"),
    ("neu", "LESS GREATER UNORDERED"),
    ("ltu", "LESS UNORDERED"),
    ("leu", "LESS EQUAL UNORDERED"),
    ("gtu", "GREATER UNORDERED"),
    ("geu", "GREATER EQUAL UNORDERED"),
    ("num", "LESS EQUAL GREATER"),
    ("nan", "UNORDERED"),
];

/// Each word has to be taken by whoever understands it.
pub(super) struct Opcode<'a> {
    pub name: &'a str,
    words: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut words = text.split('.');
        Self { name: words.next().unwrap_or(text), words: words.collect() }
    }

    pub fn is_understood(&self) -> bool {
        self.words.is_empty()
    }

    /// Takes the first word that means something to `read`.
    pub fn take_with<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (at, meaning) =
            self.words.iter().enumerate().find_map(|(at, word)| Some((at, read(word)?)))?;
        self.words.remove(at);
        Some(meaning)
    }

    /// Takes the first of the words in a list.
    pub fn take(&mut self, list: &str) -> Option<&'a str> {
        self.take_with(|word| list.split_whitespace().any(|known| known == word).then_some(word))
    }

    /// Takes all words in a list.
    pub fn ignore(&mut self, list: &str) {
        while self.take(list).is_some() {}
    }

    pub fn take_type(&mut self) -> Option<Type> {
        self.take_with(Type::named)
    }

    /// Takes the modifiers, as a C++ expression.
    pub fn take_modifiers(&mut self, is_pair: bool) -> String {
        let mut names = vec![if is_pair { "PAIR" } else { "RN" }];
        while let Some(known) =
            self.take_with(|word| MODIFIERS.iter().find(|known| known.0 == word))
        {
            names.extend(known.1.split(' '));
        }
        format!("parity::{}", names.join(" | parity::"))
    }
}
