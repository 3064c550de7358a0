"""Prints this problem's tasks, given tests/test_ua.yaml of ua-parser/uap-core. Needs PyYAML."""

import json
import random
import sys
from pathlib import Path

import yaml

TASKS = 1100  # as many as `addresses` has

cases = yaml.safe_load(Path(sys.argv[1]).read_bytes())["test_cases"]
distinct = list({case["user_agent_string"]: case for case in cases}.values())
for case in random.Random(0).sample(distinct, TASKS):
    expected = {key: case[key] or None for key in ("family", "major", "minor")}
    print(json.dumps({"input": case["user_agent_string"], "expected": expected}))
