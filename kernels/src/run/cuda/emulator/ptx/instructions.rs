//! Each PTX instruction that the emulator has, as calls of the runner.

use super::Operand::{self, Address, One, Vector};
use super::opcode::Opcode;

/// The instructions that are `parity::compute`, by their numbers of sources.
const COMPUTED: [&str; 4] = [
    "neg abs not rcp sqrt rsqrt ex2 lg2 sin cos tanh",
    "add sub mul div min max and or xor shl shr setp",
    "mad fma prmt bfe selp",
    "lop3 bfi",
];

/// What an atomic or a warp's reduction may do.
const JOINS: &str = "add min max and or xor";

/// Where memory is, how it is cached, and who sees it when. With one thread at a time, none of that matters.
const OF_MEMORY: &str = "global shared shared::cta local const weak volatile relaxed acquire release acq_rel sc \
    cta gpu sys gl nc ca cg cs lu cv wb wt L1 L2 L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last \
    L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B";

pub(super) fn translate(mut opcode: Opcode<'_>, operands: &[Operand]) -> Option<String> {
    // A policy for the cache is the last operand.
    let has_policy = opcode.take("L2::cache_hint").is_some();
    let operands = &operands[..operands.len().checked_sub(has_policy.into())?];
    let op = &mut opcode;
    let code = match op.name {
        "mov" => mov(op, operands),
        "cvt" => cvt(op, operands),
        "cvta" => {
            op.ignore("to global shared shared::cta local const");
            mov(op, operands)
        }
        "dp4a" => {
            let [One(to), One(a), One(b), One(c)] = operands else { return None };
            Some(format!(
                "{to} = parity::dot_of_bytes({}, {}, {a}, {b}, {c});",
                op.take_type()?,
                op.take_type()?
            ))
        }
        "ld" | "st" => access(op, operands),
        "atom" | "red" => update(op, operands),
        "cp" => copy(op, operands),
        "ldmatrix" | "stmatrix" | "movmatrix" => move_matrices(op, operands),
        "mma" => mma(op, operands),
        "bar" | "barrier" => {
            op.ignore("cta aligned");
            match (op.take("sync").and(Some(op.take("warp"))), operands) {
                (Some(Some(_)), [One(mask)]) => Some(format!("parity::sync_lanes({mask});")),
                (Some(None), [One(id)]) if id == "0ull" => Some("parity::barrier(false);".into()),
                _ => None,
            }
        }
        "redux" => {
            let [One(to), One(own), One(mask)] = operands else { return None };
            let name = op.take("sync").and(op.take(JOINS))?.to_uppercase();
            Some(format!(
                "{to} = parity::reduce_lanes({mask}, parity::{name}, {}, {own});",
                op.take_type()?
            ))
        }
        "trap" => Some("parity::trap(\"the kernel ran `trap`\");".into()),
        "fence" | "membar" | "prefetch" | "nanosleep" | "griddepcontrol" | "createpolicy" => {
            op.ignore(OF_MEMORY);
            op.ignore("u32 b64 fractional wait launch_dependents");
            Some("__asm__ volatile(\"\" ::: \"memory\");".into())
        }
        _ => compute(op, operands),
    };
    code.filter(|_| opcode.is_understood())
}

/// The registers of a vector, or the one that stands alone.
fn parts(operand: &Operand) -> Option<&[String]> {
    match operand {
        One(one) => Some(std::slice::from_ref(one)),
        Vector(parts) => Some(parts),
        Address(_) => None,
    }
}

fn singles(operands: &[Operand]) -> Option<Vec<&str>> {
    operands
        .iter()
        .map(|operand| if let One(one) = operand { Some(&**one) } else { None })
        .collect()
}

/// Statements that give each register a value, given its position.
fn assign(registers: &[String], value: impl Fn(usize) -> String) -> String {
    registers
        .iter()
        .enumerate()
        .map(|(at, register)| format!("{register} = {}; ", value(at)))
        .collect()
}

fn compute(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    let operands = singles(operands)?;
    let (to, sources) = operands.split_first()?;
    COMPUTED.get(sources.len().checked_sub(1)?)?.split(' ').find(|name| *name == op.name)?;
    let (name, of) = (op.name.replace("fma", "mad").to_uppercase(), op.take_type()?);
    // In a comparison, `lo` and `hi` are other words.
    if op.name == "setp" {
        op.take("hi").map_or(Some(()), |_| None).filter(|_| !of.is_pair)?;
    } else {
        op.ignore("lo approx full");
    }
    let modifiers = op.take_modifiers(of.is_pair);
    Some(format!(
        "{to} = parity::compute(parity::{name}, {of}, {modifiers}, {});",
        sources.join(", ")
    ))
}

/// Also packs several registers into one, and unpacks them.
fn mov(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    let [to, from] = operands else { return None };
    let (bits, to, from) = (op.take_type()?.as_bits().bits, parts(to)?, parts(from)?);
    let packed = |(at, part)| {
        format!("({part} & ~0ull >> {}) << {}", 64 - bits / from.len(), at * bits / from.len())
    };
    let whole = from.iter().enumerate().map(packed).collect::<Vec<_>>().join(" | ");
    Some(format!(
        "const parity::Word parity_all = {whole}; {}",
        assign(to, |at| format!("parity_all >> {}", at * bits / to.len()))
    ))
}

/// A pair comes from another, or from two sources of which the first is the upper.
fn cvt(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    let (to, from, modifiers) = (op.take_type()?, op.take_type()?, op.take_modifiers(false));
    let one = |x: &str| format!("parity::convert({to}, {from}, {modifiers}, {x})");
    let pair = |upper: &str, lower| format!("{} << {} | {}", one(upper), to.bits, one(lower));
    match (&singles(operands)?[..], to.is_pair, from.is_pair) {
        ([result, x], false, false) => Some(format!("{result} = {};", one(x))),
        ([result, upper, lower], true, false) => {
            Some(format!("{result} = {};", pair(upper, *lower)))
        }
        ([result, x], true, true) => {
            Some(format!("{result} = {};", pair(&format!("{x} >> {}", from.bits), *x)))
        }
        _ => None,
    }
}

fn access(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    op.ignore(OF_MEMORY);
    op.ignore("v2 v4 v8");
    let of = op.take_type()?.as_bits();
    let (address, values) = match (op.name, operands) {
        ("ld", [values, Address(address)]) | ("st", [Address(address), values]) => {
            (address, parts(values)?)
        }
        _ => return None,
    };
    let place = |at| format!("parity_at, {of}, {at}, {}", values.len());
    let code: String = match op.name {
        "ld" => assign(values, |at| format!("parity::load({})", place(at))),
        _ => values
            .iter()
            .enumerate()
            .map(|(at, value)| format!("parity::store({}, {value}); ", place(at)))
            .collect(),
    };
    Some(format!("const parity::Word parity_at = {address}; {code}"))
}

fn update(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    op.ignore(OF_MEMORY);
    op.ignore("noftz");
    let (name, of) = (op.take(JOINS)?.to_uppercase(), op.take_type()?);
    let modifiers = op.take_modifiers(of.is_pair);
    let call = |address, value| {
        format!("parity::update({address}, parity::{name}, {of}, {modifiers}, {value});")
    };
    match operands {
        [Address(address), One(value)] => Some(call(address, value)),
        [One(old), Address(address), One(value)] => {
            Some(format!("{old} = {}", call(address, value)))
        }
        _ => None,
    }
}

fn copy(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    op.take("async")?;
    op.ignore(OF_MEMORY);
    Some(match (op.take("commit_group wait_group wait_all"), operands) {
        (Some("commit_group"), []) => "parity::commit_copies();".into(),
        (Some("wait_group"), [One(pending)]) => format!("parity::wait_for_copies({pending});"),
        (Some("wait_all"), []) => "parity::commit_copies(); parity::wait_for_copies(0);".into(),
        (None, [Address(to), Address(from), One(bytes)]) => {
            format!("parity::start_copy({to}, {from}, {bytes}, {bytes});")
        }
        (None, [Address(to), Address(from), One(bytes), One(read)]) => {
            let read = match read.strip_prefix(super::PREDICATE) {
                Some(_) => format!("{read} & 1 ? 0 : {bytes}"),
                None => read.clone(),
            };
            format!("parity::start_copy({to}, {from}, {bytes}, {read});")
        }
        _ => return None,
    })
}

fn registers(operand: &Operand) -> Option<String> {
    Some(format!("{{{}}}", parts(operand)?.join(", ")))
}

fn unpack(call: &str, to: &Operand) -> Option<String> {
    let assignments = assign(parts(to)?, |at| format!("parity_all.at[{at}]"));
    (parts(to)?.len() <= 4)
        .then(|| format!("const parity::Registers parity_all = {call}; {assignments}"))
}

fn move_matrices(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    op.ignore("sync aligned shared shared::cta x1 x2 x4");
    op.take("m8n8").and(op.take("b16"))?;
    let transpose = op.take("trans").is_some();
    match (op.name, operands) {
        ("movmatrix", [One(to), One(from)]) => {
            Some(format!("{to} = parity::transpose_matrix({from});"))
        }
        ("ldmatrix", [to, Address(row)]) => {
            unpack(&format!("parity::load_matrices({row}, {}, {transpose})", parts(to)?.len()), to)
        }
        ("stmatrix", [Address(row), from]) => Some(format!(
            "parity::store_matrices({row}, {}, {transpose}, {});",
            parts(from)?.len(),
            registers(from)?
        )),
        _ => None,
    }
}

fn mma(op: &mut Opcode<'_>, operands: &[Operand]) -> Option<String> {
    let [to, left, right, addend] = operands else { return None };
    op.ignore("sync aligned");
    op.take("row").and(op.take("col"))?;
    let (rows, depth) = op.take_with(|shape| {
        let (rows, depth) = shape.strip_prefix('m')?.split_once("n8k")?;
        Some((rows.parse::<usize>().ok()?, depth.parse::<usize>().ok()?))
    })?;
    let [d, a, b, c] = [op.take_type()?, op.take_type()?, op.take_type()?, op.take_type()?];
    // Volta's shape and that of f64 are laid out otherwise.
    let has_layout = matches!(depth * a.bits, 128 | 256)
        && a.bits <= 32
        && (rows == 16 || rows == 8 && !a.is_float());
    let saturates = op.take("satfinite").is_some();
    let product = format!("{{{rows}, 8, {depth}, {d}, {a}, {b}, {c}, {saturates}}}");
    let call = format!(
        "parity::multiply({product}, {}, {}, {})",
        registers(left)?,
        registers(right)?,
        registers(addend)?
    );
    unpack(&call, to).filter(|_| has_layout)
}
