//! Plants each kind of fault of `faults.py` in each of Liger's operators, in f32.

use crate::{OPERATORS, function};
use std::collections::BTreeSet;
use tensor_parity::__suite::{on_stand_in, verdict};
use tensor_parity::adapter;
use tensor_parity::prelude::*;
use tensor_parity_python::Function;

const FAULTS: [&str; 5] = ["mask", "stride", "accumulator", "tail", "barrier"];

/// The faults that have to pass.
const HARMLESS: [&str; 13] = [
    // These change only code that is not reached, or only sums of small integers.
    "kl_div mask",
    "linear_jsd tail",
    "experts accumulator",
    // The tile fits exactly, or the stride is only multiplied by 0.
    "multi_token_attention mask",
    "neighbourhood_attention mask",
    "experts mask",
    "linear_cross_entropy stride",
    "linear_jsd stride",
    // The stride is that of a tensor whose elements are all equal.
    "policy_loss stride",
    // The barrier is needed only if the gradient overwrites the logits.
    "policy_loss barrier",
    // The rule allows a `tanh` or a product with no more digits than f16 has.
    "dyt accumulator",
    "neighbourhood_attention accumulator",
    "mhc_coefficients accumulator",
];

#[test]
fn each_fault_is_caught() -> Result<(), Error> {
    let (mut caught, mut missed) = (0, BTreeSet::new());
    for (name, graph, rule) in OPERATORS {
        let case = adapter::trace(|g| graph(g, 33))?;
        let judge =
            |kernel: Function| verdict(&case, &*on_stand_in(Box::new(kernel.cuda())), &rule());
        if judge(function(name, 1)) != Verdict::Pass {
            println!("{name} is left out, since it does not pass with no fault");
            continue;
        }
        for fault in FAULTS {
            let kernel =
                Function::new("tests/libraries/faults.py", format!("planted({name:?}, {fault})"));
            let has_no_place = |error: Error| error.to_string().contains("the fault has no place");
            match judge(kernel.clone()) {
                Verdict::Pass | Verdict::Inconclusive => {
                    _ = missed.insert(format!("{name} {fault}"))
                }
                Verdict::Error if case.outputs_of(&kernel.cuda()).is_err_and(has_no_place) => {}
                verdict => {
                    println!("{name} {fault}: {verdict}");
                    caught += 1;
                }
            }
        }
    }
    assert_eq!(missed, HARMLESS.map(String::from).into(), "{caught} were caught");
    assert!(caught >= 30, "only {caught} faults were planted");
    Ok(())
}
