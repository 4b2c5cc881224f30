"""Runs rdma-core's Python tests, unchanged, and prints "RESULT outcome name" for each case.

Usage: pyverbs_cases.py SOURCE SEED ADDRESS [PATTERN]

SOURCE is the folder in which Debian ships the tests. They are unpacked into the working directory.
ADDRESS is one of this host's, and PATTERN selects cases by name. An outcome is pass, skip, fail, crash or hang.
Each case has a process of its own, so that a crash or a hang is that case's alone.
"""

import faulthandler
import gzip
import os
import random
import re
import signal
import sys
import unittest
from pathlib import Path

CASE_SECONDS = 60

# The tests learn the device's address from sysfs, which has no entry for ours, and skip the rdma_cm
# cases without it. So these are given the address. The other rdma_cm cases need datagrams.
NEED_ADDRESS = re.compile(
    r"test_rdmacm\.CMTestCase\.test_rdmacm_(sync_traffic|async_(traffic|reject_traffic|read|write))"
)


def unpack(source):
    Path("tests").mkdir(exist_ok=True)
    for file in Path(source).glob("*.py*"):
        data = file.read_bytes()
        if file.suffix == ".gz":
            file, data = file.with_suffix(""), gzip.decompress(data)
        Path("tests", file.name).write_bytes(data)
    sys.path[:1] = [os.getcwd(), os.path.abspath("tests")]


def flatten(suite):
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from flatten(item)
        else:
            yield item


def give_address(case, address):
    select = case._select_config

    def select_with_address():
        select()
        case.ip_addr = address

    case._select_config = select_with_address


def run(case):
    """Runs a case in this process, and returns its outcome."""
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace)
    for _, reason in result.skipped:
        print("skipped:", reason)
    if not result.wasSuccessful():
        return "fail"
    return "skip" if result.skipped else "pass"


def run_in_child(case, seed):
    outcomes = {10: "pass", 11: "skip", 12: "fail", -signal.SIGALRM: "hang"}
    child = os.fork()
    if child == 0:
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # the libraries' log belongs with the case
        faulthandler.enable()
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(CASE_SECONDS)
        random.seed(seed)  # cases draw sizes, flags and QP types
        outcome = run(case)
        sys.exit(next(code for code, name in outcomes.items() if name == outcome))
    return outcomes.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "crash")


def main(source, seed, address, pattern=""):
    sys.stdout.reconfigure(line_buffering=True)
    unpack(source)
    del sys.argv[1:]
    from args_parser import parser

    parser.parse_args()
    import tests

    cases = list(flatten(unittest.defaultTestLoader.loadTestsFromModule(tests)))
    for case in cases:
        name = case.id().removeprefix("tests.")
        if not re.search(pattern, name):
            continue
        if NEED_ADDRESS.match(name):
            give_address(case, address)
        print("RESULT", run_in_child(case, f"{seed} {name}"), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
