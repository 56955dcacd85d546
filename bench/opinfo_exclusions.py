"""What the OpInfo sweep does not compare, and why."""

# Each is: what is left out, why, and the entries. An entry may be followed by ":dtype", or by
# ":gradients" for that sweep alone.
EXCLUSIONS = [
    (
        "values",
        "its elements are not set",
        "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    ),
]


def excluded(entry: str, dtype: str, gradients: bool) -> dict[str, str]:
    """The reason for each of "values", "strides", "shared storage" or "everything" left out."""
    names = {entry, f"{entry}:{dtype}"} | ({f"{entry}:gradients"} if gradients else set())
    return {what: why for what, why, entries in EXCLUSIONS if names & set(entries.split())}
