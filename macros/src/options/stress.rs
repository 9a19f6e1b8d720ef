//! The option `stress`, with its choice of families and inputs.

use super::table::FAMILIES;
use crate::options::{self, RawOption};
use crate::suggest;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Result};

const PARTS: &[&str] = &["only", "except", "fixed"];

/// An expression of type `StressChoice`.
pub fn expand(item: &RawOption) -> Result<TokenStream> {
    let (is_on, parts) = match item.arguments {
        Some(_) => (true, item.filled_list::<RawOption>("except(nonfinite)")?),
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
    let words: Vec<Ident> = part.filled_list("nonfinite, huge")?;
    options::distinct(&words)?;
    // `nonfinite` stands for all those with NaN, Inf or masks.
    let known = [FAMILIES.words, &["nonfinite"]].concat();
    words.iter().map(|word| Ok(known[suggest::find(word, "stress family", &known)?])).collect()
}
