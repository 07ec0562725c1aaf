"""Runs the benchmarks on fresh seeds and, with --write, rewrites their sections of the docs."""

import argparse
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import DOCS

PAGE = DOCS / "benchmarks.md"


def main():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in modules if module.name != "common" and module.name[0] != "_"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"which to run, of {', '.join(names)}; all by default")
    parser.add_argument("--quick", action="store_true", help="fewer seeds and smaller sizes")
    parser.add_argument("--long", action="store_true", help="add the cases that take up to an hour")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md and its plots")
    parser.add_argument("--seed", type=int, help="repeat an earlier run")
    options = parser.parse_args()
    seed = int(np.random.default_rng().integers(10**9)) if options.seed is None else options.seed
    for name in options.names or names:
        module = import_module(f"benchmarks.{name}")
        with threadpool_limits(1):
            tables = module.run(np.random.default_rng(seed), options.quick)
            if options.long and hasattr(module, "run_long"):
                tables += module.run_long(np.random.default_rng([seed, 1]))
        text = "\n".join(render(table, options.write) for table in tables)
        text += f"\nRepeat with `python -m benchmarks {name} --seed {seed}`.\n"
        print(text, flush=True)
        if options.write:
            write_section(name, text)


def render(table, with_plot):
    if not (with_plot and table.draw):
        return table.markdown()
    return f"{table.markdown()}\n![{table.title}](images/{table.draw(DOCS / 'images')})\n"


def write_section(name, text):
    section = f"<!-- {name} -->\n{text}<!-- end -->"
    page, found = re.subn(f"<!-- {name} -->.*?<!-- end -->", lambda _: section, PAGE.read_text(), flags=re.S)
    PAGE.write_text(page if found else f"{page}\n{section}\n")


if __name__ == "__main__":
    main()
