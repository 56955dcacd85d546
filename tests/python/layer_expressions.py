"""Pooling, channel norms, losses and resizing, in the manner of expressions.py."""

import re

import torch
import torch.nn.functional as F

# x is [2, 3, 6, 7, 11]. Eager has no 16-bit average over three dimensions.
AVERAGES = """
    avg_pool1d(x[0, 0], 4, 3, 2, true); avg_pool2d(x[0], 2); avg_pool2d(x[0], 3, 2, 1, true, false)
    avg_pool2d(x[0], [5, 4], [1, 3], 2, true); avg_pool2d(x[0, 0], 3, 1, 1, false, true, 4)
    avg_pool3d(to(x, f32), 3, 2, 1); adaptive_avg_pool1d(x[0, 0], 4)
    adaptive_avg_pool2d(x[0], [9, 3]); adaptive_avg_pool3d(to(x, f32), [3, 1, 2])
    avg_pool1d_backward(x[0, 0, :, :, :4], x[0, 0], 4, 3, 1, true, false)
    avg_pool2d_backward(x[0, :, :, :4, :6], x[0], 3, 2, 1)
    avg_pool3d_backward(to(x, f32), to(x, f32), 3, 1, 1)
    adaptive_avg_pool1d_backward(x[0, 0], x[0, 0, :, :, :4])
    adaptive_avg_pool2d_backward(x[0, :, :, :3, :4], x[0])
    adaptive_avg_pool3d_backward(to(x[:, :, :3, :1, :5], f32), to(x, f32))
"""
# PLACES and VOLUME stand for the indices that a pool gives for the input on that line.
MAXIMA = """
    max_pool1d(x[0, 0], 4, 1, 2, 3); max_pool2d(x[:, :, 0], 3, 2, 1, return_indices=true)
    max_pool2d(x[:, :, 0], [2, 3], [3, 2], 1, [2, 1], true, return_indices=true)
    max_pool3d(x, 3, 2, 1, return_indices=true); adaptive_max_pool1d(x[0, 0], 4)
    adaptive_max_pool2d(x[:, :, 0], [4, 5], true); adaptive_max_pool3d(x, [3, 2, 2], true)
    max_pool1d_backward(x[0, 2, :, :, :5], x[0, 2], 2, 2, 0, 1, false, PLACES(max_pool1d, 2))
    max_pool2d_backward(x[0, 2, :, :4, :6], x[0, 2], 3, 2, 1, 1, false, PLACES(max_pool2d, 3, 2, 1))
    max_pool3d_backward(x[:, 2], x[:, 2], 3, 1, 1, 1, false, VOLUME(max_pool3d, 3, 1, 1))
    adaptive_max_pool1d_backward(x[0, 2, :, :, :4], x[0, 2], PLACES(adaptive_max_pool1d, 4))
    adaptive_max_pool2d_backward(x[0, 2, :, :4, :4], x[0, 2], PLACES(adaptive_max_pool2d, 4))
    adaptive_max_pool3d_backward(x[:, 2, :4, :4, :4], x[:, 2], VOLUME(adaptive_max_pool3d, 4))
"""

# x, y and the probabilities p are [3, 6, 4, 5]. c is [6], and the classes i are [3, 4, 5].
CHANNEL_NORMS = """
    batch_norm(x, c, c * c + 1, c, c); batch_norm(x[:, :, 0, 0], none, none, c, training=true)
    native_batch_norm(x, c, c * c, c, c, true, 0.3, 0.01); instance_norm(x, weight=c, bias=c)
    instance_norm(x, c, c * c + 1, use_input_stats=false)
"""
LOSSES = """
    l1_loss(x, y); mse_loss(x, y, reduction='none'); soft_margin_loss(x, sign(y), reduction='sum')
    smooth_l1_loss(x, y, beta=0.5); smooth_l1_loss(x, x, beta=0); huber_loss(x, y, delta=2)
    kl_div(x, round(p * 4), reduction='batchmean'); kl_div(x, y, reduction='sum', log_target=true)
    binary_cross_entropy(round(p * 4) / 4, flip(p, [3]), p[0], reduction='none')
    binary_cross_entropy_with_logits(x * 30, p, p[0], pos_weight=p[0, 0])
    nll_loss(x, i, reduction='none', ignore_index=2); nll_loss(x[0, :, 0, 0], i[0, 0, 0])
    nll_loss_forward(x[:, :, 0, 0], i[:, 0, 0], abs(c)); cross_entropy(x, i, ignore_index=1)
    cross_entropy(x, i, abs(c), ignore_index=3, label_smoothing=0.2)
    cross_entropy(x, p, abs(c), label_smoothing=0.1)
"""
RESIZING = """
    interpolate(x, scale_factor=2); interpolate(x, [7, 3]); interpolate(x, 9, mode='nearest-exact')
    interpolate(x[0], scale_factor=1.7, mode='linear'); interpolate(x, [3, 11], mode='bicubic')
    interpolate(x, [9, 1], mode='bilinear', align_corners=true)
    interpolate(x[None], scale_factor=[0.5, 2, 1], mode='trilinear')
    interpolate(to(x, f32), [2, 7], mode='bicubic', antialias=true)
    interpolate(to(x, f32), scale_factor=0.6, mode='bilinear', antialias=true)
    interpolate(to(x, f32), [3, 2], mode='bilinear', align_corners=true, antialias=true)
    fractional_max_pool2d(x, 2, [3, 3], _random_samples=p[:, :, 0, :2], return_indices=true)
    fractional_max_pool3d(x, [2, 1, 2], [3, 2, 3], _random_samples=p[:1, :3, 0, :3])
"""


def lines(text):
    for name, x in ("PLACES", "x[0, 2]"), ("VOLUME", "x[:, 2]"):
        text = re.sub(rf"{name}\((\w+), (.*?)\)", rf"\1({x}, \2, return_indices=true)[1]", text)
    return [part.strip() for part in re.split("[;\n]", text) if part.strip()]


def _gradient(forward):
    """In f32, since eager rounds each term of a 16-bit sum."""

    def backward(grad, x, *settings):
        if "max" in forward.__name__:
            settings = settings[:-1]
        if "adaptive" in forward.__name__:
            settings = [grad.shape[-int(forward.__name__[-2]) :]]
        wide = x.detach().float().requires_grad_()
        return torch.autograd.grad(forward(wide, *settings), wide, grad.float())[0].to(x.dtype)

    return backward


def _native_batch_norm(x, mean, variance, weight, bias, *settings):
    functional = torch.ops.aten._native_batch_norm_legit_functional
    return functional(x, weight, bias, mean, variance, *settings)


_POOLS = [
    f"{adaptive}{kind}_pool{rank}d"
    for adaptive in ("", "adaptive_")
    for kind in ("max", "avg")
    for rank in (1, 2, 3)
]
_OTHERS = """batch_norm instance_norm interpolate l1_loss mse_loss soft_margin_loss smooth_l1_loss
    huber_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits nll_loss
    cross_entropy fractional_max_pool2d fractional_max_pool3d"""
NAMESPACE = {
    **{name: getattr(F, name) for name in _POOLS + _OTHERS.split()},
    **{f"{name}_backward": _gradient(getattr(F, name)) for name in _POOLS},
    "native_batch_norm": _native_batch_norm,
    "nll_loss_forward": lambda *args: torch.ops.aten.nll_loss_forward(*args, 1, -100),
}
