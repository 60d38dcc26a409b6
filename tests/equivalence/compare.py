"""Lists how two files from record.py differ. Exits 1 if they do."""

import argparse
import json
import sys
from pathlib import Path

# nm's letters for inline functions, templates and their data. Each user compiles a copy, so none is promised.
INLINE = ("W", "V", "u")


def differing(baseline, ours):
    for name in sorted(baseline.keys() | ours.keys()):
        if baseline.get(name) != ours.get(name):
            yield f"{name}: {baseline.get(name, 'absent')} -> {ours.get(name, 'absent')}"


def symbols(record, inline):
    return {name: kind for name, kind in record["symbols"].items() if (kind in INLINE) == inline}


def compare(baseline, ours):
    """For each aspect, how many things the baseline has, and the differences."""
    tables = {aspect: (baseline[aspect], ours[aspect]) for aspect in ("schemas", "kernels", "tests")}
    tables["symbols"] = (symbols(baseline, inline=False), symbols(ours, inline=False))
    return {aspect: (len(one), list(differing(one, other))) for aspect, (one, other) in tables.items()}


def load(path):
    record = json.loads(path.read_text())
    if record.get("format") != 1:
        sys.exit(f"{path} is not in format 1. Make it again with this checkout's record.py.")
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("ours", type=Path)
    baseline, ours = map(load, vars(parser.parse_args()).values())
    results = compare(baseline, ours)
    for aspect, (count, differences) in results.items():
        print("\n  ".join([f"{aspect}: {len(differences)} of {count} differ", *differences]))
    theirs, own = (symbols(record, inline=True).keys() for record in (baseline, ours))
    print(f"inline symbols, which do not count: {len(theirs - own)} gone and {len(own - theirs)} new, of {len(theirs)}")
    return any(differences for _, differences in results.values())


if __name__ == "__main__":
    sys.exit(main())
