"""Scatters, scans, sorts and random numbers, as they are written in a `.kf` file."""

# Of x: [5, 8], s: [6, 8], i: [6, 8] below 5, and r: [6] below 5. Each has a form in place too.
SCATTERS = [
    "scatter(x, 0, i, s)",
    "scatter(x, 0, i, 2, reduce='multiply')",
    "scatter_add(x, 0, i, s)",
    "scatter_reduce(x, 0, i, s, 'mean', include_self=false)",
    "index_copy(x, 0, r, s)",
    "index_fill(x, 1, r, 3)",
    "index_add(x, 0, r, s, alpha=2)",
    "index_reduce(x, 0, r, s, 'amin', include_self=false)",
    "index_put(x, [r, r], s[:, 0], true)",
    "put(x, i, s)",
    "masked_scatter(x, x > 0, s)",
]

OTHERS = [
    "take(x, i - 9)",
    "embedding_dense_backward(s, r, 7, 1, false)",
    "native_dropout_backward(x, x > 0, 2.0)",
    "cumsum(x, 0)",
    "cumprod(x, 1)",
    "logcumsumexp(x, 1)",
    "cummax(x, 1)[1]",
    "cummin(x, 0)[0]",
    "sort(x)[0]",
    "argsort(x, 0, true)",
    "topk(x, 3)[1]",
    "kthvalue(x, 2)[0]",
    "median(x)",
    "nanmedian(x, 1)[1]",
    "mode(i)[0]",
    "searchsorted(sort(x)[0], x)",
    "bucketize(s, sort(x[0])[0])",
    "max_unpool(s[None], i[None], [3, 4])",
]

# Of x: [n], which is all 0.25. With the mean and the variance.
RANDOM = {
    "rand(n, seed=seed)": (1 / 2, 1 / 12),
    "rand_like(x, bf16, seed)": (1 / 2, 1 / 12),
    "randn(n, seed=seed)": (0, 1),
    "randn_like(x, seed=seed)": (0, 1),
    "randint(-3, 4, n, seed=seed)": (0, 4),
    "randint_like(x, 1, 7, seed=seed)": (3.5, 35 / 12),
    "randperm(n, seed=seed) / n": (1 / 2, 1 / 12),
    "uniform(x, 2, 8, seed)": (5, 3),
    "normal(x, x, 3, seed)": (0.25, 9),
    "log(log_normal(x, seed=seed))": (1, 4),
    "atan(cauchy(x, seed=seed))": (0, 0.8225),
    "exponential(x, 2, seed)": (1 / 2, 1 / 4),
    "geometric(x, 0.25, seed)": (4, 12),
    "bernoulli(x, seed=seed)": (1 / 4, 3 / 16),
    "dropout(x, seed=seed)": (1 / 4, 1 / 16),
    "native_dropout(x, 0.1, seed=seed)[1]": (0.9, 0.09),
    "multinomial(x[:2], n, true, seed)": (1 / 2, 1 / 4),
}


def in_place(text):
    return text.replace("(", "_(", 1)


ALL = [*SCATTERS, *map(in_place, SCATTERS), *OTHERS, *RANDOM]
