//! Python's pickle format, protocols 2 to 5, read as plain data.
//!
//! A pickle is a program for a stack machine, which may call any Python function. Here a call is
//! only recorded, as [`PickleObject::Call`], so nothing in a file is ever run. The comments name
//! opcodes as Python's `pickletools` does.

use crate::tensor::file::stored::{little_endian, read_array, read_exactly, skip};
use crate::{Error, Result, bail, ensure};
use std::collections::HashMap;
use std::io::{Read, Take};

/// The limits on a pickle's size. A tensor takes about 150 bytes and 15 objects, so they allow a
/// quarter of a million tensors.
const MAX_BYTES: u64 = 64 << 20;
const MAX_OBJECTS: usize = 1 << 22;
/// A module or function name that is longer than this means that the file is damaged.
const MAX_NAME_BYTES: usize = 1024;

const WHAT: &str = "its pickle";

/// An object's position in [`Pickle::objects`]. Objects may be shared, and may contain themselves.
pub(super) type ObjectId = u32;

pub(super) enum PickleObject {
    None,
    /// An integer or a bool.
    Integer(i64),
    Text(String),
    /// A float, bytes or a huge integer, whose value is never needed.
    Skipped,
    /// A list, a tuple or a set.
    Sequence(Vec<ObjectId>),
    /// Alternating keys and values.
    Dict(Vec<ObjectId>),
    /// A class, a function or a constant, as `module.name`.
    Global(String),
    /// A call that was recorded and not run. `items` are the entries that the pickle would add to
    /// its result, as for an `OrderedDict`.
    Call {
        function: ObjectId,
        arguments: ObjectId,
        items: Vec<ObjectId>,
    },
    /// A reference to data outside the pickle.
    Persistent(ObjectId),
}

pub(super) struct Pickle {
    pub objects: Vec<PickleObject>,
    pub root: ObjectId,
}

impl Pickle {
    /// Reads one pickle, and nothing after its end.
    pub fn read(file: &mut dyn Read) -> Result<Self> {
        let (objects, stack, marks, memo) = Default::default();
        let mut machine = Unpickler { file: file.take(MAX_BYTES), objects, stack, marks, memo };
        match machine.run() {
            Ok(root) => Ok(Self { objects: machine.objects, root }),
            Err(_) if machine.file.limit() == 0 => {
                bail!("its pickle has over {MAX_BYTES} bytes, far more than a state dict needs")
            }
            Err(error) => Err(error),
        }
    }

    pub fn get(&self, id: ObjectId) -> &PickleObject {
        &self.objects[id as usize]
    }

    pub fn sequence(&self, id: ObjectId) -> Option<&[ObjectId]> {
        if let PickleObject::Sequence(items) = self.get(id) { Some(items) } else { None }
    }

    pub fn text(&self, id: ObjectId) -> Option<&str> {
        if let PickleObject::Text(text) = self.get(id) { Some(text) } else { None }
    }

    pub fn global(&self, id: ObjectId) -> Option<&str> {
        if let PickleObject::Global(name) = self.get(id) { Some(name) } else { None }
    }

    /// The object's value, if it is a non-negative integer.
    pub fn size(&self, id: ObjectId) -> Option<usize> {
        if let &PickleObject::Integer(value) = self.get(id) { value.try_into().ok() } else { None }
    }
}

struct Unpickler<'a> {
    file: Take<&'a mut dyn Read>,
    objects: Vec<PickleObject>,
    stack: Vec<ObjectId>,
    /// The height of the stack at each `MARK`.
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId>,
}

fn damaged(cause: &str) -> Error {
    Error::new(format_args!("its pickle is damaged: {cause}"))
}

impl Unpickler<'_> {
    fn run(&mut self) -> Result<ObjectId> {
        loop {
            let count = self.objects.len().max(self.marks.len()).max(self.memo.len());
            ensure!(
                count < MAX_OBJECTS,
                "its pickle has over {MAX_OBJECTS} objects, far more than a state dict needs"
            );
            match read_array(&mut self.file, WHAT)? {
                [b'.'] => return self.top(), // STOP
                [opcode] => self.step(opcode)?,
            }
        }
    }

    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => _ = self.number::<1>()?,                           // PROTO
            0x95 => _ = self.number::<8>()?,                           // FRAME
            b'(' => self.marks.push(self.stack.len()),                 // MARK
            b'0' => _ = self.pop::<1>()?,                              // POP
            b'1' => _ = self.pop_to_mark()?,                           // POP_MARK
            b'b' => _ = self.pop::<1>()?, // BUILD sets attributes, which are not needed.
            b'q' => self.number::<1>().and_then(|key| self.put(key))?, // BINPUT
            b'r' => self.number::<4>().and_then(|key| self.put(key))?, // LONG_BINPUT
            0x94 => self.put(self.memo.len() as u64)?, // MEMOIZE
            b'h' => self.number::<1>().and_then(|key| self.recall(key))?, // BINGET
            b'j' => self.number::<4>().and_then(|key| self.recall(key))?, // LONG_BINGET
            b'a' => self.pop::<1>().and_then(|item| self.extend(&item))?, // APPEND
            b's' => self.pop::<2>().and_then(|pair| self.extend(&pair))?, // SETITEM
            // APPENDS, SETITEMS, ADDITEMS
            b'e' | b'u' | 0x90 => self.pop_to_mark().and_then(|items| self.extend(&items))?,
            _ => {
                let object = self.new_object(opcode)?;
                self.stack.push(self.objects.len() as ObjectId);
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn new_object(&mut self, opcode: u8) -> Result<PickleObject> {
        Ok(match opcode {
            b'N' => PickleObject::None,                                    // NONE
            0x88 | 0x89 => PickleObject::Integer((opcode == 0x88).into()), // NEWTRUE, NEWFALSE
            b'K' => PickleObject::Integer(self.number::<1>()? as i64),     // BININT1
            b'M' => PickleObject::Integer(self.number::<2>()? as i64),     // BININT2
            b'J' => PickleObject::Integer((self.number::<4>()? as i32).into()), // BININT
            0x8a => self.number::<1>().and_then(|len| self.long(len))?,    // LONG1
            0x8b => self.number::<4>().and_then(|len| self.long(len))?,    // LONG4
            b'G' => self.skipped(8)?,                                      // BINFLOAT
            // SHORT_BINUNICODE, SHORT_BINSTRING
            0x8c | b'U' => self.number::<1>().and_then(|len| self.text(len))?,
            // BINUNICODE, BINSTRING
            b'X' | b'T' => self.number::<4>().and_then(|len| self.text(len))?,
            b'C' => self.number::<1>().and_then(|len| self.skipped(len))?, // SHORT_BINBYTES
            b'B' => self.number::<4>().and_then(|len| self.skipped(len))?, // BINBYTES
            0x96 => self.number::<8>().and_then(|len| self.skipped(len))?, // BYTEARRAY8
            b')' | b']' | 0x8f => PickleObject::Sequence(vec![]),          // EMPTY_{TUPLE,LIST,SET}
            0x85 => PickleObject::Sequence(self.pop::<1>()?.into()),       // TUPLE1
            0x86 => PickleObject::Sequence(self.pop::<2>()?.into()),       // TUPLE2
            0x87 => PickleObject::Sequence(self.pop::<3>()?.into()),       // TUPLE3
            b't' | 0x91 => PickleObject::Sequence(self.pop_to_mark()?),    // TUPLE, FROZENSET
            b'}' => PickleObject::Dict(vec![]),                            // EMPTY_DICT
            b'c' => PickleObject::Global(format!("{}.{}", self.line()?, self.line()?)), // GLOBAL
            0x93 => self.stack_global()?,                                  // STACK_GLOBAL
            b'Q' => PickleObject::Persistent(self.pop::<1>()?[0]),         // BINPERSID
            // REDUCE, NEWOBJ
            b'R' | 0x81 => {
                let [function, arguments] = self.pop()?;
                PickleObject::Call { function, arguments, items: vec![] }
            }
            // NEWOBJ_EX
            0x92 => {
                let [function, arguments, _keywords] = self.pop()?;
                PickleObject::Call { function, arguments, items: vec![] }
            }
            _ => bail!(
                "its pickle has the opcode {opcode:#04x}, so it is damaged, or has a protocol below 2, \
                 or holds more than tensors and plain data"
            ),
        })
    }

    /// Reads a little-endian unsigned integer of `N` bytes.
    fn number<const N: usize>(&mut self) -> Result<u64> {
        Ok(little_endian(&read_array::<N>(&mut self.file, WHAT)?))
    }

    /// Reads a little-endian signed integer of `len` bytes. An integer of over 8 bytes is skipped.
    fn long(&mut self, len: u64) -> Result<PickleObject> {
        if len > 8 {
            return self.skipped(len);
        }
        let bytes = read_exactly(&mut self.file, len as usize, WHAT)?;
        let sign = bytes.last().map_or(0, |&last| i64::from(last as i8 >> 7));
        let value = bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte));
        Ok(PickleObject::Integer(value))
    }

    fn text(&mut self, len: u64) -> Result<PickleObject> {
        let bytes = read_exactly(&mut self.file, len as usize, WHAT)?;
        Ok(PickleObject::Text(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn skipped(&mut self, len: u64) -> Result<PickleObject> {
        skip(&mut self.file, len, WHAT).map(|()| PickleObject::Skipped)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = vec![];
        while line.len() < MAX_NAME_BYTES {
            match read_array(&mut self.file, WHAT)? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into_owned()),
                [byte] => line.push(byte),
            }
        }
        Err(damaged("the name of a class or function has no end"))
    }

    fn stack_global(&mut self) -> Result<PickleObject> {
        // Names are truncated to this length. A pickle can reuse one long string any number of
        // times, and each use makes a copy.
        const MAX_BYTES: usize = 128;
        match self.pop()?.map(|id| &self.objects[id as usize]) {
            [PickleObject::Text(module), PickleObject::Text(name)] => {
                Ok(PickleObject::Global(format!("{module:.MAX_BYTES$}.{name:.MAX_BYTES$}")))
            }
            _ => Err(damaged("the name of a class or function is not a string")),
        }
    }

    fn top(&self) -> Result<ObjectId> {
        self.stack.last().copied().ok_or_else(|| damaged("it reads from an empty stack"))
    }

    fn pop<const N: usize>(&mut self) -> Result<[ObjectId; N]> {
        let last =
            *self.stack.last_chunk().ok_or_else(|| damaged("it reads from an empty stack"))?;
        self.stack.truncate(self.stack.len() - N);
        Ok(last)
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        let mark = self.marks.pop().filter(|&height| height <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or_else(|| damaged("a list of items has no start"))?))
    }

    fn put(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: u64) -> Result<()> {
        let id = self.memo.get(&key).ok_or_else(|| damaged("it recalls an unknown object"))?;
        self.stack.push(*id);
        Ok(())
    }

    fn extend(&mut self, more: &[ObjectId]) -> Result<()> {
        let top = self.top()?;
        match &mut self.objects[top as usize] {
            PickleObject::Sequence(items)
            | PickleObject::Dict(items)
            | PickleObject::Call { items, .. } => {
                items.extend(more);
                Ok(())
            }
            _ => Err(damaged("it adds items to something other than a list or dict")),
        }
    }
}
