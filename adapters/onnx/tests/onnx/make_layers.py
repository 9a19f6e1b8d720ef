"""Writes a model of six blocks, and copies of it that are converted or have a fault."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

WIDTH = 64


def model(*, gain=1.0, shift=0.0, epsilon=1e-6, is_misnamed=False, is_unnamed=False):
    """Six blocks, of which block 3 uses `epsilon`. The first block gets `x * gain + shift`."""
    random, lines, weights = np.random.default_rng(0), ["[scaled] s = Mul(x, gain)", "[shifted] h0 = Add(s, shift)"], {}
    weights |= {"gain": gain, "shift": shift, "two": 2.0, "half": 0.5}
    for at in range(6):
        weights[f"w{at}"] = random.normal(size=(WIDTH, WIDTH)) / 8
        weights[f"e{at}"] = epsilon if at == 3 else 1e-6
        is_halved = is_misnamed and at == 1
        v = f"renamed{at}" if is_unnamed else f"v{at}"
        lines += [
            f"[mean{at}] m{at} = ReduceMean<axes = [-1]>(h{at})",
            f"[centre{at}] c{at} = Sub(h{at}, m{at})",
            f"[square{at}] q{at} = Pow(c{at}, two)",
            f"[variance{at}] r{at} = ReduceMean<axes = [-1]>(q{at})",
            f"[epsilon{at}] {v} = Add(r{at}, e{at})",
            f"[root{at}] d{at} = Sqrt({v})",
            f"[norm{at}] n{at} = Div(c{at}, d{at})",
            f"[product{at}] p{at} = MatMul(n{at}, w{at})",
            *([f"whole = Mul(p{at}, two)"] if is_halved else []),
            f"[activation{at}] h{at + 1} = Tanh({'whole' if is_halved else f'p{at}'})",
        ]
        weights[f"w{at}"] /= 2 if is_halved else 1
    return of_lines(" ".join(lines), "h6", weights)


def long_sum(gain):
    up, down = np.random.default_rng(0).normal(size=(2, WIDTH, 1 << 15))
    lines = "[scaled] s = Mul(x, gain) h = MatMul(s, up) y = MatMul(h, down)"
    return of_lines(lines, "y", {"gain": gain, "up": up, "down": down.T})


def of_lines(lines, output, weights):
    graph = f"(float[n, {WIDTH}] x) => (float[n, {WIDTH}] {output}) {{ {lines} }}"
    made = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> g {graph}')
    made.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x, "f4"), name) for name, x in weights.items()
    )
    return made


def save(made, name):
    onnx.save(made, Path(sys.argv[1]) / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")


save(long_sum(1.1), "long")
save(long_sum(1.1 * (1 + 2e-6)), "long_scaled")
save(of_lines("s = Add(x, far) y = Sub(s, far)", "y", {"far": 3000 * np.eye(16, 1)}), "one_far_row")
save(model(), "correct")
save(model(epsilon=1e-3), "epsilon")
save(model(epsilon=1e-3, is_unnamed=True), "unnamed")
save(model(epsilon=1e-3, is_misnamed=True), "misnamed")
save(convert_float_to_float16(model()), "correct_f16")
save(convert_float_to_float16(model(epsilon=0.05)), "epsilon_f16")
save(model(gain=100.0), "large")
save(model(shift=300.0), "shifted")
save(model(shift=300.0, epsilon=1e-3), "shifted_epsilon")
save(convert_float_to_float16(model(shift=300.0)), "shifted_f16")
