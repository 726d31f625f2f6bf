"""Build the targets, write their seeds, run them, and measure what they reach."""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from fuzz.seeds import SEEDS
from fuzz.snapshots import SNAPSHOTS

HOME = Path("build/fuzz")
MAX_INPUT_BYTES = 20000  # past the largest message that is read whole before login
QUICK_RUNS = {"parsers": 100000, "lexer": 20000, "login": 5000, "relay": 1500}
SUBJECTS = {
    "parsers": r"protocol/(startup|proxy|sasl|report)\.c",
    "lexer": r"sql/.*\.c",
    "login": r"(auth|connect|credentials)/.*\.c",
    "relay": r"(relay|session|pipeline|state|pool|activity)/.*\.c",
}


def build(variant: str, targets: list[str]) -> None:
    programs = [str(HOME / variant / target) for target in targets]
    command = ["make", "-s", f"-j{os.cpu_count()}", "-f", "fuzz/Makefile", f"VARIANT={variant}", *programs]
    subprocess.run(command, check=True)


def fresh_directory(*parts: str) -> Path:
    directory = HOME.joinpath(*parts)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def write_inputs(targets: list[str]) -> None:
    (HOME / "snapshots").mkdir(exist_ok=True)
    for target in targets:
        if target in SNAPSHOTS:
            (HOME / "snapshots" / target).write_bytes(SNAPSHOTS[target]())
        seeds = fresh_directory("seeds", target)
        for number, seed in enumerate(SEEDS[target]()):
            (seeds / f"{number:03}").write_bytes(seed)


def run(target: str, corpus: Path, limits: list[str]) -> bool:
    findings = HOME / "findings"
    findings.mkdir(exist_ok=True)
    corpus.mkdir(parents=True, exist_ok=True)
    options = [
        f"-max_len={MAX_INPUT_BYTES}",
        "-timeout=120",
        "-entropic=0",
        f"-artifact_prefix={findings}/{target}-",
        *limits,
    ]
    command = [str(part) for part in (HOME / "fuzz" / target, *options, corpus, HOME / "seeds" / target)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace", check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    lines = result.stderr.splitlines()
    print(
        f"{target}: {lines[-1]}, {cpu_seconds:.0f} s of CPU"
        if result.returncode == 0
        else "\n".join(lines[-80:])
    )
    return result.returncode == 0


def report_coverage(target: str, corpus: Path) -> None:
    program, raw, merged = (HOME / "coverage" / (target + suffix) for suffix in ("", ".profraw", ".profdata"))
    replay = [str(part) for part in (program, "-runs=0", corpus, HOME / "seeds" / target)]
    subprocess.run(replay, env=os.environ | {"LLVM_PROFILE_FILE": str(raw)}, capture_output=True, check=True)
    subprocess.run(["llvm-profdata", "merge", "-o", merged, raw], check=True)
    export = subprocess.check_output(
        ["llvm-cov", "export", "-summary-only", program, f"-instr-profile={merged}"]
    )
    files = json.loads(export)["data"][0]["files"]
    summaries = [
        one["summary"] for one in files if re.search(f"libworker/{SUBJECTS[target]}$", one["filename"])
    ]
    for kind in ("lines", "branches"):
        covered, count = (
            sum(summary[kind][field] for summary in summaries) for field in ("covered", "count")
        )
        print(f"{target}: {covered} of {count} {kind} ({covered / count:.0%})")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(SEEDS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each target; the corpus is kept")
    parser.add_argument("--quick", action="store_true", help="a short run from the seeds, with a fixed seed")
    parser.add_argument("--coverage", action="store_true", help="then report what the corpus reaches")
    arguments = parser.parse_args()
    targets = arguments.targets or list(SEEDS)
    if unknown := set(targets) - set(SEEDS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")

    os.chdir(Path(__file__).parent.parent)
    build("fuzz", targets)
    write_inputs(targets)
    passed = True
    for target in targets:
        corpus = fresh_directory("quick", target) if arguments.quick else HOME / "corpus" / target
        timed = [f"-max_total_time={arguments.seconds}"] if arguments.seconds else ["-runs=0"]
        passed &= run(
            target, corpus, ["-seed=1", f"-runs={QUICK_RUNS[target]}"] if arguments.quick else timed
        )
        if arguments.coverage:
            build("coverage", [target])
            report_coverage(target, corpus)
    return 0 if passed else 1


sys.exit(main())
