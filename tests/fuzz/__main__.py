"""Give each parser 100,000 mutated inputs. It fails on a hang, or on any exception but a primdesc error of one line."""

import argparse
import sys

from tests.fuzz.parsers import PARSERS
from tests.fuzz.running import fuzz


def main() -> int:
    arguments = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    arguments.add_argument("parsers", nargs="*", metavar="PARSER", help=f"some of {', '.join(PARSERS)} (default: all)")
    arguments.add_argument("--count", type=int, default=100_000)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    if unknown := set(options.parsers) - set(PARSERS):
        arguments.error(f"there is no parser {min(unknown)!r}")
    print(f"{'parser':<14}{'inputs':>8}{'accepted':>10}{'slowest ms':>12}{'faults':>8}")
    faults = 0
    for name in options.parsers or PARSERS:
        outcome = fuzz(PARSERS[name], options.count, options.seed)
        share, slowest = outcome.accepted / options.count, outcome.slowest_seconds * 1e3
        print(f"{name:<14}{options.count:>8}{share:>10.1%}{slowest:>12.0f}{len(outcome.faults):>8}", flush=True)
        for place, data in outcome.faults.items():
            print(f"  {place}\n    {data!r}", flush=True)
        faults += len(outcome.faults)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
