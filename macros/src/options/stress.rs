//! Parses the option `stress`, which selects stress families (kinds of hard input values) and the
//! inputs to leave unchanged.

use super::table::FAMILIES;
use crate::options::{self, RawOption};
use crate::suggest;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Result};

const PARTS: &[&str] = &["only", "except", "fixed"];

/// Translates the option into an expression of the runtime's type `StressChoice`.
pub fn expand(item: &RawOption) -> Result<TokenStream> {
    let (is_on, parts) = match item.arguments {
        Some(_) => (true, item.nonempty_list::<RawOption>("except(nonfinite)")?),
        None => (item.switch()?, vec![]),
    };
    options::distinct(parts.iter().map(|part| &part.name))?;
    let (mut only, mut except, mut fixed) = Default::default();
    for part in &parts {
        match PARTS[suggest::find(&part.name, "part of `stress`", PARTS)?] {
            "only" => only = families(part)?,
            "except" => except = families(part)?,
            _ => fixed = part.input_names()?,
        }
    }
    Ok(quote!(::tensor_parity::__private::StressChoice {
        is_on: #is_on,
        only: &[#(#only),*],
        except: &[#(#except),*],
        fixed: &[#(#fixed),*],
    }))
}

fn families(part: &RawOption) -> Result<Vec<&'static str>> {
    let words: Vec<Ident> = part.nonempty_list("nonfinite, huge")?;
    options::distinct(&words)?;
    // `nonfinite` is short for all stress families that insert NaN or Inf, including `masked_row`
    // and the other masks.
    let known = [FAMILIES.words, &["nonfinite"]].concat();
    words.iter().map(|word| Ok(known[suggest::find(word, "stress family", &known)?])).collect()
}
