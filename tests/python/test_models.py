"""The benchmark's models in their tiny forms, under `strict`: inference and training."""

import kernfuse
import pytest
import torch
import transformers
from kernfuse._report import recording
from support import compiled

from bench.model_problems import PROBLEMS, generating, model_of, results, uncompiled


def strictly(device):
    options = {"strict": True, "device": device}
    return lambda f, fullgraph=True: torch.compile(
        f, backend="kernfuse", fullgraph=fullgraph, options=options
    )


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_a_model_matches_eager(problem, device):
    _, ours = problem.start(strictly(device), tiny=True)
    _, eager = problem.start(uncompiled, tiny=True)
    got, wanted = results(problem, ours), results(problem, eager)
    assert problem.mismatch(got, wanted) is None
    assert problem.mismatch(got.flip(0) * 1.01, wanted)
    with recording() as report:
        ours(0)
    # One call into C for each token, or for the forward pass, the backward and the optimiser.
    assert len(report.programs) == (3 if problem.trains else 4 if "generate" in problem.name else 1)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_training_with_the_default_dropout(family, device):
    """The gradient must be the slope of the loss under the same seed."""
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 9}
    config = transformers.AutoConfig.for_model(family, intermediate_size=8, **sizes)
    ours = compiled(transformers.AutoModel.from_config(config).double().train(), device)
    x, step, weights = torch.randn(3, 2, 5, 8, dtype=torch.double)

    def loss(x, seed=1):
        torch.manual_seed(seed)
        return (ours(inputs_embeds=x.requires_grad_(), use_cache=False)[0] * weights).sum()

    slope = (loss(x + 1e-6 * step) - loss(x - 1e-6 * step)) / 2e-6
    x = x.clone()
    with recording() as report:
        (gradient,) = torch.autograd.grad(loss(x), x)
    assert len(report.programs) == 2 and loss(x, seed=2) != loss(x)
    torch.testing.assert_close((gradient * step).sum(), slope, rtol=1e-5, atol=0)


def test_generating_with_a_cache_that_grows(device):
    logits = []
    for wrap in strictly(device), uncompiled:
        model = model_of("gpt2", tiny=True)
        with recording() as report:
            logits.append(generating("gpt2", model, wrap, tiny=True, cache="dynamic")(0))
        assert len(report.programs) == 4 * (wrap is not uncompiled)
    torch.testing.assert_close(*logits)


def test_a_token_writes_only_its_own_part_of_the_cache(device):
    model, length = model_of("llama", tiny=True), 4096
    ours, cache = compiled(model, device), transformers.StaticCache(model.config, length)
    tokens = torch.randint(1, 101, (1, 6))
    with torch.no_grad():
        model(tokens[:, :4], past_key_values=cache)
        keys = cache.layers[0].keys
        ours(tokens[:, 4:5], past_key_values=cache)
        with torch.profiler.profile(profile_memory=True) as profile, recording() as report:
            got = ours(tokens[:, 5:], past_key_values=cache).logits
        torch.testing.assert_close(got, model(tokens).logits[:, 5:])
    assert cache.layers[0].keys is keys
    events = profile.profiler.kineto_results.events()
    assert max(e.nbytes() for e in events if e.name() == "[memory]") < keys.nbytes / 8
    large = [kernel["pattern"] for kernel in report.kernels if kernel["bytes"] >= keys.nbytes]
    assert large == ["attention"], str(report)


def test_one_program_serves_all_batches_and_lengths(device):
    model = model_of("gpt2", tiny=True)
    model.set_attn_implementation("eager")
    ours = compiled(model, device, dynamic=True)
    for at, shape in enumerate([(3, 7), (2, 19), (5, 4)]):
        tokens = torch.randint(101, shape)
        with torch.no_grad(), torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            got = ours(tokens, use_cache=False).logits
            torch.testing.assert_close(got, model(tokens).logits)


def test_repeated_layers_compile_once(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNFUSE_CACHE_DIR", str(tmp_path))
    sizes = {"hidden_size": 40, "num_attention_heads": 2, "intermediate_size": 56, "vocab_size": 9}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=5, **sizes)).eval()
    with torch.no_grad(), recording() as report:
        kernfuse.jit(model, strict=True)(torch.randint(9, (2, 11)))
    each = len(report.kernels) // 5
    assert each <= sum(not kernel["cached"] for kernel in report.kernels) + 4 < 2 * each + 4


@pytest.mark.hub
@pytest.mark.parametrize("problem", PROBLEMS[:7], ids=lambda problem: problem.name)
def test_a_published_model_matches_eager(problem, device):
    got, wanted = (problem.start(wrap, tiny=False)[1](0) for wrap in (strictly(device), uncompiled))
    assert problem.mismatch(got, wanted) is None
