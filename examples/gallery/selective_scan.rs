//! Mamba's selective scan, by a kernel that works in chunks of time steps.

use crate::{dot, floats, like};
use tensor_parity::prelude::*;

const STEPS: usize = 20;
const CHANNELS: usize = 12;
const STATES: usize = 8;
const CHUNK: usize = 8;

#[parity_test(dtypes(bf16, f32), kernels(correct, drops_the_carry(should_fail = wrong)))]
fn selective_scan(g: &Graph) -> Expr {
    let x = g.randn("x", [STEPS, CHANNELS, 1]);
    let dt = g.sample("dt", [STEPS, CHANNELS, 1], Fill::uniform(0.01, 0.5));
    let a = g.sample("a", [CHANNELS, STATES], Fill::uniform(-2.0, -0.1));
    let [b, c] = ["b", "c"].map(|name| g.randn(name, [STEPS, 1, STATES]));
    let (decays, drives) = ((dt * a).exp(), dt * x * b);
    let mut states = vec![drives.narrow(0, 0, 1)];
    for t in 1..STEPS {
        states.push(decays.narrow(0, t, 1) * states[t - 1] + drives.narrow(0, t, 1));
    }
    (Expr::cat(&states, 0) * c).sum_keepdim(-1)
}

fn correct(inputs: &Inputs) -> HostTensor {
    run(inputs, false)
}

fn drops_the_carry(inputs: &Inputs) -> HostTensor {
    run(inputs, true)
}

/// With `has_bug`, each chunk starts from zeros instead of the previous chunk's final state.
fn run(inputs: &Inputs, has_bug: bool) -> HostTensor {
    let [x, dt, a, b, c] = floats(inputs, ["x", "dt", "a", "b", "c"]);
    let mut y = vec![0.0; x.len()];
    for (channel, a) in a.chunks(STATES).enumerate() {
        let mut state = [0.0; STATES];
        for t in 0..STEPS {
            if has_bug && t % CHUNK == 0 {
                state.fill(0.0);
            }
            let at = t * CHANNELS + channel;
            (0..STATES).for_each(|n| {
                state[n] = (dt[at] * a[n]).exp() * state[n] + dt[at] * x[at] * b[t * STATES + n]
            });
            y[at] = dot(&state, &c[t * STATES..]);
        }
    }
    like(&inputs["x"], y)
}
