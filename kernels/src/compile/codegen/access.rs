//! Renders loads and stores, each in the cheapest form that its index expression allows.

use super::renderer::{Dialect, Renderer};
use crate::compile::ir::BufferAccess;
use crate::primitives::index::{BoundsGuard, LoopVar};
use crate::tensor::dtype;

/// How the lanes of a vector lie in memory.
enum AccessPattern {
    /// All lanes refer to the same element.
    Single,
    /// The lanes are contiguous in memory, and either all of them are in bounds or none is.
    Whole,
    /// The lanes are contiguous in memory, but some at either end may be out of bounds.
    Partial,
    /// Each lane is accessed separately, as a gather or scatter.
    Scattered,
}

impl Renderer {
    fn pattern(&self, access: &BufferAccess) -> AccessPattern {
        let strides: Option<Vec<i64>> =
            access.guards.iter().map(|guard| guard.index.stride(LoopVar::Lane)).collect();
        let guard_stride = strides.map(|strides| strides.into_iter().max().unwrap_or(0));
        let is_aligned = || access.offset.without(LoopVar::Lane).is_multiple_of(self.lanes as i64);
        match (access.offset.stride(LoopVar::Lane), guard_stride, self.dialect) {
            (Some(0), Some(0), _) => AccessPattern::Single,
            (Some(1), Some(0), Dialect::C) => AccessPattern::Whole,
            (Some(1), Some(0), Dialect::Cuda) if is_aligned() => AccessPattern::Whole,
            (Some(1), Some(1), Dialect::C) => AccessPattern::Partial,
            _ => AccessPattern::Scattered,
        }
    }

    /// The C arguments `first, end` for the range of vector lanes that pass the bounds checks
    /// `guards`. Returns `None` if those lanes may not be contiguous.
    pub fn lane_range(&mut self, guards: &[BoundsGuard]) -> Option<String> {
        let (mut first, mut end) = ("0".to_owned(), "LANES".to_owned());
        for guard in guards {
            let start = guard.index.without(LoopVar::Lane);
            match guard.index.stride(LoopVar::Lane)? {
                0 => end = format!("({} ? {end} : 0)", self.condition([guard])?),
                1 => {
                    if start.constant < 0 {
                        first = format!("LARGER({first}, -({}))", self.index(&start));
                    }
                    end = format!("SMALLER({end}, {} - ({}))", guard.size, self.index(&start));
                }
                _ => return None,
            }
        }
        Some(format!("{first}, {end}"))
    }

    /// If `access` covers a whole contiguous vector, returns the C expressions for its address and
    /// for its bounds check, if it has one.
    pub fn whole(&mut self, access: &BufferAccess) -> Option<(String, Option<String>)> {
        matches!(self.pattern(access), AccessPattern::Whole).then(|| {
            let start = self.index(&access.offset.without(LoopVar::Lane));
            (format!("{} + ({start})", self.pointer(access.buffer)), self.condition(&access.guards))
        })
    }

    /// The C arguments `buffer, start, first, end` of a load or store of only the lanes
    /// `first..end` of a vector.
    fn partial(&mut self, access: &BufferAccess) -> String {
        let start = self.index(&access.offset.without(LoopVar::Lane));
        let range = self.lane_range(&access.guards).expect("the pattern is partial");
        format!("{}, {start}, {range}", self.pointer(access.buffer))
    }

    /// The C expressions for one element of a buffer, and for its bounds check, if it has one.
    fn element(&mut self, access: &BufferAccess) -> (String, Option<String>) {
        let offset = self.index(&access.offset);
        (format!("{}[{offset}]", self.pointer(access.buffer)), self.condition(&access.guards))
    }

    /// An expression that loads a vector in the buffer's own dtype.
    pub fn load_raw(&mut self, from: &BufferAccess) -> String {
        let dtype = from.dtype;
        let guarded = |condition: Option<String>, value: String, zero: &str| match condition {
            Some(condition) => format!("{condition} ? {value} : {zero}"),
            None => value,
        };
        if let Some((address, condition)) = self.whole(from) {
            return guarded(
                condition,
                format!("load_{dtype}({address})"),
                &format!("fill_{dtype}(0)"),
            );
        }
        if let AccessPattern::Partial = self.pattern(from) {
            return format!("load_part_{dtype}({})", self.partial(from));
        }
        let (element, condition) = self.element(from);
        match self.pattern(from) {
            AccessPattern::Single => format!("fill_{dtype}({})", guarded(condition, element, "0")),
            _ => self.by_lane(dtype, &guarded(condition, element, "0")),
        }
    }

    /// An expression that loads a vector and converts it to the type that it is computed in (f32 or
    /// f64).
    pub fn load(&mut self, from: &BufferAccess) -> String {
        format!("widen_{}({})", from.dtype, self.load_raw(from))
    }

    /// Emits the function `KERNEL(name)`, which loads the one element at the loop variables in
    /// `parameters`, and converts it to f32 or f64.
    pub fn element_function(&mut self, name: &str, parameters: &str, from: &BufferAccess) {
        let working = dtype::working(from.dtype);
        self.block(format!("INLINE {working}_t KERNEL({name})(PARAMETERS, {parameters})"), |out| {
            let loaded = out.load(from);
            out.line(format!("return {loaded}[0];"));
        });
    }

    pub fn store(&mut self, to: &BufferAccess, value: usize) {
        let (dtype, raw) = (to.dtype, self.temporary());
        let when = |condition: Option<_>| {
            condition.map_or(String::new(), |condition| format!("if ({condition}) "))
        };
        self.line(format!("const {dtype}_v {raw} = narrow_{dtype}(v{value});"));
        let statement = match (self.whole(to), self.pattern(to)) {
            (Some((address, condition)), _) => {
                format!("{}store_{dtype}({address}, {raw});", when(condition))
            }
            (_, AccessPattern::Partial) => {
                format!("store_part_{dtype}({}, {raw});", self.partial(to))
            }
            (_, AccessPattern::Single) => {
                let (element, condition) = self.element(to);
                format!("{}{element} = {raw}[0];", when(condition))
            }
            _ => {
                let (element, condition) = self.element(to);
                format!("FOR_LANES {}{element} = {raw}[lane];", when(condition))
            }
        };
        self.line(statement);
    }
}
