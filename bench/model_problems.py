"""Whole models from Hugging Face, and what is done with each. Tests use their tiny forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

# Compiles a function, or returns it as it is. An optimiser's step has graph breaks by design, so
# that is given fullgraph=False.
Wrap = Callable[..., Any]
Step = Callable[[int], Tensor]  # from the number of a batch to a result or a loss

# Transformers sets and resets a global in each layer, which Dynamo would refuse in a checkpoint.
torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True

TRAINING_STEPS = 20
NEW_TOKENS = 32
_BATCHES = 4
_NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
_ENCODER = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 40,
}
_LLAMA = {
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 8000,
}
_TOKENS = {"vocab_size": 101, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}

# By family: the class, the name on the Hub, and the tiny form's settings.
_FAMILIES: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "gpt2": (
        "GPT2LMHeadModel",
        "openai-community/gpt2",
        {"n_layer": 1, "n_head": 2, "n_embd": 24, "initializer_range": 0.3, **_TOKENS},
    ),
    "bert": ("BertModel", "google-bert/bert-base-uncased", {**_ENCODER, "vocab_size": 101}),
    "t5": (
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        {"d_model": 24, "d_kv": 8, "d_ff": 40, "num_layers": 1, "num_heads": 2, "vocab_size": 101},
    ),
    "resnet": (
        "ResNetForImageClassification",
        "microsoft/resnet-18",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
    ),
    "vit": (
        "ViTForImageClassification",
        "google/vit-base-patch16-224",
        {**_ENCODER, "image_size": 32, "patch_size": 8},
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        "openai/whisper-tiny",
        {
            **{f"{side}coder_layers": 1 for side in ("en", "de")},
            **{f"{side}coder_attention_heads": 2 for side in ("en", "de")},
            **{f"{side}coder_ffn_dim": 40 for side in ("en", "de")},
            **{"d_model": 24, "max_source_positions": 20, "decoder_start_token_id": 0, **_TOKENS},
        },
    ),
    "llama": ("LlamaForCausalLM", None, {**_ENCODER, "num_key_value_heads": 1, **_TOKENS}),
}


def model_of(family: str, tiny: bool) -> Any:
    name, published, small = _FAMILIES[family]
    kind, settings = getattr(transformers, name), _NO_DROPOUT if family == "gpt2" else {}
    torch.manual_seed(0)
    if published and not tiny:
        return kind.from_pretrained(published, **settings).eval()
    return kind(kind.config_class(**(small if tiny else _LLAMA), **settings)).eval()


# ---- Inputs ----


def _text(model: Any, rows: int, length: int, padded: bool = False) -> dict[str, Tensor]:
    batch = {"input_ids": torch.randint(1, min(model.config.vocab_size, 5000), (rows, length))}
    if padded:
        lengths = torch.linspace(length, length // 2, rows)
        batch["attention_mask"] = (torch.arange(length) < lengths[:, None]).long()
    return batch


def inputs_of(family: str, model: Any, tiny: bool) -> dict[str, Any]:
    rows, length, side = (2, 9, 32) if tiny else (4, 128, 224)
    if family in ("resnet", "vit"):
        return {"pixel_values": torch.randn(rows, 3, side, side)}
    if family == "whisper":
        sound = torch.randn(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
        text = _text(model, 1, length // 4)["input_ids"]
        return {"input_features": sound, "decoder_input_ids": text, "use_cache": False}
    batch: dict[str, Any] = _text(model, rows, length, padded=family in ("bert", "t5"))
    if family == "t5":
        batch["decoder_input_ids"] = _text(model, rows, length // 2)["input_ids"]
    return batch if family == "bert" else batch | {"use_cache": False}


# ---- Inference ----


def _forward(family: str, model: Any, wrap: Wrap, tiny: bool) -> Step:
    inputs, compiled = inputs_of(family, model, tiny), wrap(model)
    return torch.no_grad()(lambda _: compiled(**inputs)[0])


def prompt_of(model: Any, tiny: bool) -> tuple[dict[str, Tensor], int]:
    """And the number of new tokens."""
    return _text(model, 1, 5 if tiny else 16, padded=True), 4 if tiny else NEW_TOKENS


def generating(family: str, model: Any, wrap: Wrap, tiny: bool, cache: str = "static") -> Step:
    """Greedily. The result is the logits of each new token."""
    prompt, count = prompt_of(model, tiny)
    settings = transformers.GenerationConfig(  # type: ignore[no-untyped-call]
        min_new_tokens=count,
        max_new_tokens=count,
        cache_implementation=cache,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=0,
    )
    model.forward = wrap(model.forward)
    return lambda _: torch.cat(model.generate(**prompt, generation_config=settings).logits)


# ---- Training ----


class Lora(nn.Module):
    def __init__(self, base: nn.Linear, rank: int = 8) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + self.up(self.down(x)) * 2


def _with_lora(model: Any) -> None:
    model.requires_grad_(False)
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = Lora(attention.q_proj), Lora(attention.v_proj)
    model.to(torch.bfloat16)
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable()
    model.disable_input_require_grads()  # Only the reentrant kind needs that hook.


def _labelled(family: str, model: Any, tiny: bool, number: int) -> dict[str, Any]:
    if family == "resnet":
        pixels = torch.randn(4, 3, 32, 32) if tiny else torch.randn(8, 3, 224, 224)
        labels = torch.randint(model.config.num_labels, pixels.shape[:1])
        return {"pixel_values": pixels, "labels": labels}
    length = (12 if tiny else 128) - number * (family == "llama")
    batch = _text(model, 2, length, padded=family == "llama")
    batch["labels"] = batch["input_ids"].clone()
    if family == "llama":
        batch["labels"][batch["attention_mask"] == 0] = -100
        for tensor in batch.values():
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
    return batch | {"use_cache": False}


def _training(family: str, model: Any, wrap: Wrap, tiny: bool) -> Step:
    if family == "llama":
        _with_lora(model)
    if family == "gpt2":
        model.loss_type = "ForCausalLM"  # or it logs a warning, which breaks the graph
    if family == "resnet":
        model.config.problem_type = "single_label_classification"  # or the first step sets it
    learnt = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimiser: torch.optim.Optimizer
    if family == "resnet":
        optimiser = torch.optim.SGD(learnt, lr=1e-2 if tiny else 2e-4, momentum=0.9)
    else:
        rate = 2e-5 if family == "gpt2" else 1e-3
        optimiser = torch.optim.AdamW(learnt, lr=rate * 30 if tiny else rate)
    batches = [_labelled(family, model, tiny, number) for number in range(_BATCHES)]
    compiled, update = wrap(model), wrap(optimiser.step, fullgraph=False)

    def step(number: int) -> Tensor:
        loss: Tensor = compiled(**batches[number % _BATCHES]).loss
        loss.backward()
        update()
        optimiser.zero_grad()
        return loss.detach()

    step.optimiser = optimiser  # type: ignore[attr-defined]
    return step


@dataclass(frozen=True)
class Problem:
    name: str
    family: str
    driver: Callable[[str, Any, Wrap, bool], Step]

    @property
    def trains(self) -> bool:
        return self.driver is _training

    def start(self, wrap: Wrap, tiny: bool) -> tuple[Any, Step]:
        """A model of its own, and its step. Every start has the same weights and batches."""
        model = model_of(self.family, tiny)
        torch.manual_seed(1)
        return model, self.driver(self.family, model, wrap, tiny)

    def mismatch(self, got: Tensor, wanted: Tensor) -> str | None:
        """Of the results, or of the losses of all steps. Errors are shares of the largest value."""
        if got.shape != wanted.shape or got.dtype != wanted.dtype:
            return f"{got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        scale, limit = wanted.abs().max(), 1e-4
        if self.trains:  # Against what was learnt, so that learning nothing is wrong.
            scale = wanted[:_BATCHES].mean() - wanted[-_BATCHES:].mean()
            limit = 0.05 if self.family == "llama" else 0.01
        error = float((got - wanted).abs().max() / scale)
        return None if 0 <= error <= limit else f"off by {error:.2g}, where {limit:g} is allowed"


PROBLEMS = [
    Problem("gpt2-generate", "gpt2", generating),
    Problem("bert", "bert", _forward),
    Problem("t5-small", "t5", _forward),
    Problem("resnet-18", "resnet", _forward),
    Problem("vit", "vit", _forward),
    Problem("whisper-tiny", "whisper", _forward),
    Problem("llama", "llama", _forward),
    Problem("train-gpt2", "gpt2", _training),
    Problem("train-resnet-18", "resnet", _training),
    Problem("train-lora-llama", "llama", _training),
]


def uncompiled(function: Any, **_: Any) -> Any:
    return function


def results(problem: Problem, step: Step, taken: Sequence[Tensor] = ()) -> Tensor:
    """`taken` has the results of the steps so far."""
    if not problem.trains:
        return taken[0] if taken else step(0)
    return torch.stack([*taken, *map(step, range(len(taken), TRAINING_STEPS))])
