"""`python -m benchmarks [NAME...]` prints a Markdown table of all the benchmarks, or some."""

import sys
from importlib import import_module
from pathlib import Path


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main(names):
    known = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {min(unknown)}. There are: {', '.join(known)}.")
    print("| Work | sendonce | Beside it | Ratio | Target | Met |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in names or known:
        for row in import_module(f"benchmarks.bench_{name}").rows():
            others = "; ".join(f"{who} {number(figure)}" for who, figure in row.others.items())
            ratio = f"{number(row.figure)}x" if others else ""
            target = f"{'≤' if row.lower_is_better else '≥'} {row.target:g}"
            target += "x" if others else f" {row.unit}"
            cells = (row.work, f"{number(row.ours)} {row.unit}", others, ratio, target)
            print(f"| {' | '.join(cells)} | {'yes' if row.is_met else 'no'} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
