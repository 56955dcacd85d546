"""`verify`, from a process that has not used CUDA."""

import json
import sys

from kernfuse._judge import _VERIFY_SECONDS
from kernfuse._judge.isolate import Caps, judge
from kernfuse._judge.judging import Job

if __name__ == "__main__":
    print(json.dumps(judge(Job(**json.loads(sys.argv[1])), Caps(_VERIFY_SECONDS)).as_json()))
