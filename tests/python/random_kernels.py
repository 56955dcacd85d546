"""Random kernels, each written twice: in `.kf`, and as a Python generator for one thread."""

import random

THREADS, BLOCKS = 128, 2
OWN = ("a", "b", "c")  # variables that differ between threads
COMMON = ("u", "v")  # ... and those that a block agrees on
THREAD, SUBGROUP, BLOCK = range(3)  # who agrees on reaching a statement


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kf, self.python = [], []
        self.loops = 0

    def line(self, depth, kf, python=None):
        self.kf.append("    " * depth + kf)
        self.python.append("    " * depth + (kf if python is None else python))

    def number(self, who, depth=0):
        choose = self.random.choice
        names = {THREAD: (*OWN, *OWN, "t", *COMMON), SUBGROUP: ("subgroup", *COMMON), BLOCK: COMMON}
        if depth > 1 or self.random.random() < 0.3:
            return choose([*names[who], str(self.random.randint(-3, 9))])
        a, b = self.number(who, depth + 1), self.number(who, depth + 1)
        forms = [f"({a} {op} {b})" for op in "+-*^"]
        forms += [f"({a} {choose(['//', '%', '>>'])} {self.random.randint(1, 8)})"]
        forms += [f"({a} if {self.test(who, 1)} else {b})", f"min({a}, {b})"]
        return choose(forms + [f"x[{a} % 50]"] + [f"own[{a} & 3]"] * (who == THREAD))

    def test(self, who, depth=0):
        test = f"{self.number(who, depth + 1)} % 3 {self.random.choice(['<', '==', '>='])} 1"
        if depth or self.random.random() < 0.6:
            return test
        return f"{test} {self.random.choice(['and', 'or', 'and not'])} {self.test(who, 1)}"

    def nested(self, depth, kf, python, who, jumps):
        self.line(depth, kf + " {", python + ":")
        self.block(depth + 1, who, jumps)
        self.line(depth, "}", "")

    def control(self, depth, who, jumps):
        """`jumps` says who must agree on each kind of jump here."""
        inner = self.random.randint(THREAD, who)
        kind = self.random.choice(["if", "if", "range", "unroll", "while"])
        if kind == "if":
            words = self.random.choice([["if"], ["if", "else"], ["if", "elif", "else"]])
            for word in words:
                heading = word if word == "else" else f"{word} {self.test(inner)}"
                self.nested(depth, heading, heading, inner, jumps)
            return
        self.loops += 1
        i, jumps = f"i{self.loops}", {**jumps, "break": inner, "continue": inner}
        if kind == "while":
            self.line(depth, f"{i} = {self.number(inner)} % 4")
            self.line(depth, f"while {i} > 0 {{", f"while {i} > 0:")
            self.line(depth + 1, f"{i} -= 1")
        else:
            end = "2" if kind == "unroll" else f"{self.number(inner)} % 5"
            ends = self.random.choice([end, f"1, {end}, 2", f"{end}, 0, -1"])
            self.line(depth, f"for {i} in {kind}({ends}) {{", f"for {i} in range({ends}):")
        self.line(depth + 1, f"a = (a + {i}) % 101")
        self.block(depth + 1, inner, jumps)
        self.line(depth, "}", "")

    def block(self, depth, who, jumps):
        choose = self.random.choice
        for _ in range(self.random.randint(1, 3) if depth > 1 else 6):
            kind, target = self.random.random(), choose(OWN)
            if kind < 0.4 and depth < 4:
                self.control(depth, who, jumps)
            elif kind < 0.55 and who == BLOCK:
                self.line(depth, f"common[t] = {self.number(THREAD)}")
                self.line(depth, "barrier()", "yield")
                self.line(depth, f"{target} = common[{self.number(THREAD)} % {THREADS}] % 101")
                self.line(depth, f"{choose(COMMON)} = common[{self.number(BLOCK)} % 7] % 11")
                self.line(depth, "barrier()", "yield")
            elif kind < 0.7 and who >= SUBGROUP:
                operands = f"{choose(OWN)}, {self.number(THREAD)}"
                self.line(depth, f"{target} = shuffle({operands})", f"{target} = yield {operands}")
            elif kind < 0.8:
                self.line(depth, f"own[{self.number(THREAD)} & 3] = {choose(OWN)}")
            else:
                self.line(depth, f"{choose('ac')}, b = b, {self.number(THREAD)} % 101")
        self.line(depth, "y[at] = a + 101 * b + 10201 * c")
        allowed = [jump for jump, needed in jumps.items() if needed <= who]
        if allowed and depth > 1 and self.random.random() < 0.4:
            self.line(depth, choose(allowed))


def write(seed):
    """The kernel's text, and the text of the generator `thread`."""
    w = Writer(seed)
    w.line(1, "a, b, c, u, v, at = t % 13, x[t % 50], 1, x[k], k, k * 128 + t")
    w.block(1, BLOCK, {"return": BLOCK})
    w.nested(1, f"if {(test := w.test(THREAD))}", f"if {test}", THREAD, {"return": THREAD})
    w.block(1, THREAD, {"return": THREAD})
    heading = f"""kernel k(x: i64[50]) -> y: i64[{BLOCKS * THREADS}] = -1
    blocks({BLOCKS}) threads({THREADS})
{{
    shared common: i64[{THREADS}]
    local own: i64[4] = 2
    t, k = thread.x, block.x"""
    start = "def thread(x, y, common, own, t, k, subgroup):\n    yield"
    return "\n".join([heading, *w.kf, "}"]), "\n".join([start, *w.python])


def run_in_python(text, x, lanes):
    """A thread yields nothing at a barrier, and its value and lane at a shuffle."""
    names = {}
    exec(text, names)
    y = [-1] * (BLOCKS * THREADS)
    for k in range(BLOCKS):
        common = [0] * THREADS
        threads = [names["thread"](x, y, common, [2] * 4, t, k, t // lanes) for t in range(THREADS)]
        for _ in zip(*(run_subgroup(threads[t : t + lanes]) for t in range(0, THREADS, lanes))):  # noqa: B905
            pass
    return y


def run_subgroup(threads):
    """Yields at each barrier, and once more at the end."""
    answers = [None] * len(threads)
    while True:
        asked = [resume(thread, answer) for thread, answer in zip(threads, answers, strict=True)]
        if asked[0] is None or asked[0] is StopIteration:
            yield
            answers = [None] * len(threads)
        else:
            answers = [asked[lane % len(threads)][0] for _, lane in asked]
        if asked[0] is StopIteration:
            return


def resume(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration:
        return StopIteration
