"""Small configurations of models from `transformers` and `timm`, with random weights."""

import functools

import torch

SIZES = dict(vocab_size=96, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4)
DECODER = SIZES | dict(num_key_value_heads=2, head_dim=8, pad_token_id=0, bos_token_id=1, eos_token_id=2)


def causal(kind, **sizes):
    import transformers

    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))


def encoder(kind, **sizes):
    import transformers

    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))


def t5():
    import transformers

    config = transformers.T5Config(vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    model = transformers.T5ForConditionalGeneration(config)
    model.register_forward_pre_hook(lambda _, ids, options: (ids, {"decoder_input_ids": ids[0]}), with_kwargs=True)
    return model


def vision(kind, **sizes):
    import timm

    return timm.create_model(kind, num_classes=10, **sizes)


MODELS = {
    "llama": functools.partial(causal, "llama", **DECODER),
    "mixtral": functools.partial(causal, "mixtral", **DECODER, num_local_experts=4),
    "mamba": functools.partial(causal, "mamba", vocab_size=96, hidden_size=16, state_size=4, num_hidden_layers=1),
    "gemma2": functools.partial(causal, "gemma2", **DECODER, sliding_window=4),
    "gpt2": functools.partial(causal, "gpt2", vocab_size=96, n_embd=32, n_layer=2, n_head=4, n_positions=16),
    "bert": functools.partial(encoder, "bert", **SIZES),
    "t5": t5,
    "vit": functools.partial(vision, "test_vit", img_size=32, patch_size=8, depth=2),
    "swin": functools.partial(
        vision,
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        embed_dim=12,
        depths=(2, 1),
        num_heads=(2, 4),
    ),
    "resnet": functools.partial(vision, "test_resnet", zero_init_last=False),
    "convnext": functools.partial(vision, "test_convnext", depths=(1, 1, 1, 1), ls_init_value=1.0),
    "efficientnet": functools.partial(vision, "test_efficientnet"),
}


def model(name):
    """Noise is added to all weights, since new models have zeros that make other weights irrelevant."""
    made = MODELS[name]().eval()
    for weight in made.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return made


def with_a_weight_off(name, share):
    """The model, with one of its matrices 1% too large while it runs. `share` is that matrix's place, from 0 to 1."""
    faulty = model(name)
    matrices = [weight for weight in faulty.parameters() if weight.dim() > 1]
    weight = matrices[round(share * (len(matrices) - 1))]
    right = weight.data
    faulty.register_forward_pre_hook(lambda *_: setattr(weight, "data", right * 1.01))
    faulty.register_forward_hook(lambda *_: setattr(weight, "data", right))
    return faulty
