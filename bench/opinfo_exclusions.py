"""What the OpInfo sweep does not compare, and why."""

# Each is: what is left out, why, and the entries. An entry may be followed by ":dtype", or by
# ":gradients" for that sweep alone.
EXCLUSIONS = [
    (
        "values",
        "its elements are not set",
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    ),
    (
        "ill-conditioned samples",
        "in a sample with huge scores, one rounding of the inputs moves the result by more",
        "nn.functional.multi_head_attention_forward",
    ),
]


def excluded(entry: str, dtype: str, gradients: bool) -> dict[str, str]:
    """Why each is left out: those above, "strides", "shared storage" or "everything"."""
    names = {entry, f"{entry}:{dtype}"} | ({f"{entry}:gradients"} if gradients else set())
    return {what: why for what, why, entries in EXCLUSIONS if names & set(entries.split())}
