"""The numbers of kf_dtype and kf_role, and NumPy's and torch's dtypes for them."""

INPUT, MUT, SCALAR, OUTPUT = range(4)

# In the order of kf_dtype. NumPy (with ml_dtypes) and torch spell these alike.
NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
)


class _Codes(dict[object, tuple[int, bool]]):
    """A dtype's code and whether it is torch's, found by name so that neither is imported."""

    def __missing__(self, dtype: object) -> tuple[int, bool]:
        library, _, name = str(dtype).rpartition(".")
        if name not in NAMES:
            raise KeyError(dtype)
        self[dtype] = NAMES.index(name), library == "torch"
        return self[dtype]


CODES = _Codes()
