"""ONNX Runtime as a peer in inference, with its default optimisations and torch's thread count."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim

from bench.model_problems import Problem, Step, generating, inputs_of, model_of, prompt_of


class _FirstResult(nn.Module):
    def __init__(self, model: Any, names: list[str], settings: dict[str, Any]) -> None:
        super().__init__()
        self.model, self._names, self._settings = model, names, settings

    def forward(self, *tensors: Tensor) -> Any:
        return self.model(**dict(zip(self._names, tensors, strict=True)), **self._settings)[0]


class _Decoder(nn.Module):
    """Takes and gives the keys and values of each layer, as ONNX has no state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, past: list[Tensor]) -> list[Tensor]:
        cache: Any = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids=tokens, past_key_values=cache, logits_to_keep=1).logits
        return [logits[0], *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def _loaded(module: nn.Module, args: tuple[Any, ...], folder: Path, shapes: Any = None) -> Any:
    """A function on arrays. The exported model is kept in `folder`."""
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "model.onnx"
        torch.onnx.export(module.eval(), args, path, dynamic_shapes=shapes, verbose=False)
        (folder / "done").touch()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, as by default, but not into the next contender's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _forward(family: str, model: Any, tiny: bool, folder: Path) -> Step:
    inputs = inputs_of(family, model, tiny)
    tensors = {name: inputs.pop(name) for name in list(inputs) if torch.is_tensor(inputs[name])}
    run = _loaded(_FirstResult(model, list(tensors), inputs), tuple(tensors.values()), folder)
    arrays = [tensor.numpy() for tensor in tensors.values()]
    return lambda _: torch.from_numpy(run(*arrays)[0])


def _generating(model: Any, tiny: bool, folder: Path) -> Step:
    """In a bare loop, which spares it the time that the others spend in `generate`."""
    (prompt, count), config = prompt_of(model, tiny), model.config

    def past(length: int) -> list[Tensor]:
        shape = 1, config.n_head, length, config.n_embd // config.n_head
        return [torch.zeros(shape) for _ in range(2 * config.n_layer)]

    shapes = {1: Dim.DYNAMIC}, [{2: Dim.DYNAMIC} for _ in past(0)]
    run = _loaded(_Decoder(model), (prompt["input_ids"], past(3)), folder, shapes)

    def step(_: int) -> Tensor:
        tokens, cache, found = prompt["input_ids"].numpy(), [x.numpy() for x in past(0)], []
        for _ in range(count):
            logits, *cache = run(tokens, *cache)
            found.append(torch.from_numpy(logits.copy()))
            logits[:, config.eos_token_id] = -torch.inf
            tokens = logits.argmax(-1, keepdims=True)
        return torch.cat(found)

    return step


@torch.no_grad()
def start(problem: Problem, tiny: bool, folder: Path) -> Step:
    """With the weights and inputs that `Problem.start` gives."""
    model = model_of(problem.family, tiny)
    torch.manual_seed(1)
    if problem.driver is generating:
        return _generating(model, tiny, folder)
    return _forward(problem.family, model, tiny, folder)
