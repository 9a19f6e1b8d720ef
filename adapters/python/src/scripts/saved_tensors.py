"""Code that all scripts share: reads and writes safetensors without that package, and compares results."""

import json
import math
import struct
from pathlib import Path
from typing import NamedTuple

CODES = {"F16": "e", "F32": "f", "F64": "d", "BOOL": "?", "I8": "b", "U8": "B", "I32": "i", "U32": "I", "I64": "q"}


class Saved(NamedTuple):
    """A tensor as a safetensors file holds it."""

    dtype: str
    shape: list[int]
    data: bytes

    def numbers(self) -> tuple[float, ...]:
        if self.dtype == "BF16":
            wide = bytearray(2 * len(self.data))
            wide[2::4], wide[3::4] = self.data[0::2], self.data[1::2]
            return Saved("F32", self.shape, bytes(wide)).numbers()
        if self.dtype == "F8_E5M2":
            return Saved("F16", self.shape, b"".join(bytes([0, byte]) for byte in self.data)).numbers()
        if self.dtype == "F8_E4M3":
            # Read as float16, the value is 256 times too small, since the exponent biases are 15 and 7.
            halves = b"".join(struct.pack("<H", (byte & 0x80) << 8 | (byte & 0x7F) << 7) for byte in self.data)
            return tuple(
                256 * x if abs(256 * x) <= 448 else math.nan for x in Saved("F16", self.shape, halves).numbers()
            )
        return struct.unpack(f"<{math.prod(self.shape)}{CODES[self.dtype]}", self.data)


def load(path: Path) -> dict[str, Saved]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    tensors = {}
    entries = json.loads(contents[8:start])
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        first, end = entry["data_offsets"]
        tensors[name] = Saved(entry["dtype"], entry["shape"], contents[start + first : start + end])
    return tensors


def save(path: Path, results: list[Saved]) -> None:
    save_named(path, {f"result.{position}": result for position, result in enumerate(results)})


def save_named(path: Path, tensors: dict[str, Saved]) -> None:
    entries: dict[str, object] = {}
    end = 0
    for name, (dtype, shape, data) in tensors.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    header = json.dumps(entries).encode()
    path.write_bytes(b"".join([len(header).to_bytes(8, "little"), header, *(each.data for each in tensors.values())]))


def compare(label: str, results: list[Saved], folder: Path) -> None:
    """Prints how far the results are from the float64 reference in outputs.safetensors."""
    saved = load(folder / "outputs.safetensors")
    for position, result in enumerate(results):
        pairs = list(zip(result.numbers(), saved[f"exact.{position}"].numbers(), strict=True))
        finite = [(abs(a - b), at) for at, (a, b) in enumerate(pairs) if math.isfinite(a) and math.isfinite(b)]
        special = [at for at, (a, b) in enumerate(pairs) if not (math.isfinite(a - b) or str(a) == str(b))]
        is_same = result == saved.get(f"result.{position}")
        print(f"{label}, output {position}" + (" (the same bits as in the test)" if is_same else ""))
        for error, at in sorted(finite)[-1:]:
            print(f"  worst error {error:.3g}, at element {at}: {pairs[at][0]} for {pairs[at][1]}")
        for at in special[:1]:
            print(f"  {len(special)} differ in NaN or Inf, first element {at}: {pairs[at][0]} for {pairs[at][1]}")
