"""Whole models: eager's logits, with every norm and activation in our kernels."""

import pytest
import torch
import transformers
from kernfuse._report import recording
from support import compiled

MATRIX_OPS = {"addmm", "mm", "bmm", "_scaled_dot_product_flash_attention_for_cpu"}


def assert_eager_logits(model, lengths, device, **tolerance):
    ours = compiled(model.eval(), device, strict=False)
    for length in lengths:
        tokens = torch.randint(model.config.vocab_size, (2, length))
        with torch.no_grad(), recording() as report:
            got, wanted = ours(tokens).logits, model(tokens).logits
        torch.testing.assert_close(got, wanted, **tolerance)
        assert {op.split(".")[1] for op, _ in report.fallbacks} <= MATRIX_OPS, str(report)
        if device != "reference":
            ops = [op for kernel in report.kernels for op in kernel["ops"]]
            assert ops.count("tanh") == model.config.n_layer
            assert ops.count("native_layer_norm") == 2 * model.config.n_layer + 1


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.usefixtures("library")
def test_small_gpt2(attention, device):
    sizes = {"n_layer": 2, "n_head": 3, "n_embd": 48, "vocab_size": 101, "n_positions": 32}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, attn_implementation=attention
    )
    assert_eager_logits(transformers.GPT2LMHeadModel(config), [7, 19], device)


@pytest.mark.hub
def test_distilgpt2(device):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    assert_eager_logits(model, [33], device, rtol=1e-5, atol=1e-4)
