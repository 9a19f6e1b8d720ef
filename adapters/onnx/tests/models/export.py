"""Fetches or exports real models into FOLDER/NAME/model.onnx, each with its inputs in inputs.safetensors.

Usage: export.py FOLDER [NAME...]. A name ends in its exporter, `.script` or `.dynamo`.
A model that is there already is kept. The second exporter needs the package onnxscript.
"""

import shutil
import sys
import warnings
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

TOKENS = 32
CACHED = 8
TEXT = (
    "The keeper of the lighthouse climbed the stairs each evening, trimmed the wick, and wrote the weather "
    "into a book that nobody else had read in forty years, though the ships still steered by his lamp "
    "and the town still set its clocks by it."
)


class Call(torch.nn.Module):
    """Wraps a model so that it takes and returns plain tensors."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model.float().eval(), call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def tokens(repository, count):
    return (
        transformers.AutoTokenizer.from_pretrained(repository)(TEXT, return_tensors="pt")
        .input_ids[:, :count]
        .contiguous()
    )


def encoder_inputs(repository):
    ids = tokens(repository, TOKENS)
    return {"input_ids": ids, "attention_mask": (torch.arange(TOKENS) < TOKENS - 5).long()[None]}


def with_cache(repository):
    def call(model, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(x for layer in result.past_key_values.layers for x in (layer.keys, layer.values))

    module = Call(transformers.AutoModelForCausalLM.from_pretrained(repository), call)
    ids = tokens(repository, CACHED + TOKENS)
    inputs = {"input_ids": ids[:, CACHED:], "attention_mask": torch.ones_like(ids)}
    for at, layer in enumerate(module.model(ids[:, :CACHED], use_cache=True).past_key_values.layers):
        inputs |= {f"past.{at}.key": layer.keys, f"past.{at}.value": layer.values}
    return module, inputs


def decoder(repository):
    model = transformers.AutoModelForCausalLM.from_pretrained(repository)
    return Call(model, lambda model, ids, mask: model(ids, mask, use_cache=False).logits), encoder_inputs(repository)


def text_encoder(repository):
    return Call(
        transformers.AutoModel.from_pretrained(repository), lambda model, *inputs: model(*inputs)[0]
    ), encoder_inputs(repository)


def of_images(model):
    return Call(model, lambda model, pixels: model(pixels)[0]), {"pixels": torch.randn(1, 3, 224, 224)}


def resnet():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return Call(model, lambda model, pixels: model(pixels)), {"pixels": torch.randn(1, 3, 224, 224)}


def whisper():
    sound = (0.1 * torch.randn(16000 * 30) * torch.sin(torch.arange(16000 * 30) / 3000)).numpy()
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="pt").input_features
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Call(model, lambda model, features: model(features)[0]), {"features": features}


EXPORTED = {
    "distilgpt2": lambda: with_cache("distilbert/distilgpt2"),
    "resnet18": resnet,
    "vit": lambda: of_images(
        transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    ),
    "whisper": whisper,
    "smollm2": lambda: decoder("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "dinov2": lambda: of_images(transformers.AutoModel.from_pretrained("facebook/dinov2-small")),
    "distilbert": lambda: text_encoder("distilbert/distilbert-base-uncased"),
}


def make(name, folder):
    if name == "minilm":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "model.onnx")
        inputs = encoder_inputs("sentence-transformers/all-MiniLM-L6-v2")
        return inputs | {"token_type_ids": torch.zeros_like(inputs["input_ids"])}
    model, exporter = name.split(".")
    module, inputs = EXPORTED[model]()
    options = (
        {"dynamo": True}
        if exporter == "dynamo"
        else {"dynamo": False, "dynamic_axes": {name: {0: "batch"} for name in inputs}}
    )
    torch.onnx.export(module.eval(), tuple(inputs.values()), folder / "model.onnx", input_names=list(inputs), **options)
    return inputs


warnings.simplefilter("ignore")
for name in sys.argv[2:] or [
    "minilm",
    *(f"{model}.{exporter}" for model in EXPORTED for exporter in ["script", "dynamo"]),
]:
    folder = Path(sys.argv[1]) / name
    if not (folder / "inputs.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        with torch.no_grad():
            save_file(
                {name: x.contiguous().clone() for name, x in make(name, folder).items()}, folder / "inputs.safetensors"
            )
