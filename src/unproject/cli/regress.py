"""`unproject regress`: a mixture of linear regressions from one table."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, BinaryIO

from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._report import Report
from unproject.cli._terminal import FAILED, ProgressBar, say

if TYPE_CHECKING:
    from unproject._mixture import Mixture
    from unproject._model.types import Floats

_LISTED = 12
"""Column names in one message."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "table", metavar="TABLE", help="CSV, TSV, text with spaces, .xlsx or .npy; - for stdin"
    )
    parser.add_argument("--response", required=True, metavar="NAME", help="the column to explain")
    parser.add_argument(
        "--features",
        nargs="+",
        metavar="NAME",
        help="the columns that explain it (default: all other numbers)",
    )
    parser.add_argument("-k", type=_count, default=2, help="the number of components, or auto (default: 2)")
    parser.add_argument(
        "--no-intercept", dest="intercept", action="store_false", help="lines through the origin"
    )
    parser.add_argument("--shared-variance", action="store_true", help="one noise level for all components")
    _options.add_seed(parser)
    parser.add_argument(
        "--output", "-o", metavar="OUT", help=".csv, .npy, .npz or .json (default: CSV on stdout)"
    )
    parser.add_argument("--json", action="store_true", help="print the whole fit as JSON on stdout")
    parser.add_argument("--membership", metavar="FILE", help="save each row's component probabilities as CSV")
    parser.add_argument("--plot", metavar="FILE", help="save a picture: .png, .svg or .pdf")


def _count(text: str) -> int | str:
    return text if text == "auto" else _options.whole(text)


def run(options: Namespace) -> int:
    import numpy as np
    from threadpoolctl import threadpool_limits

    from unproject._mixture import fit_mixture, make_table
    from unproject._mixture.summary import summarise
    from unproject._model.context import make_context
    from unproject.io import read_columns

    kind = _check_outputs(options)
    columns = read_columns(options.table)
    options.response = _spelled_as_in(columns, options.response)
    response = _numbers(columns, options.response, options.table)
    names = _feature_names(columns, options)
    table = np.column_stack([_numbers(columns, name, options.table) for name in names])
    # Not `serial_blas`, which loads SciPy: that takes longer than most fits.
    with threadpool_limits(1), ProgressBar() as bar:
        switches = {"fit_intercept": options.intercept, "shared_variance": options.shared_variance}
        mixture = fit_mixture(
            make_table(table, response),
            options.k,
            make_context(options.seed, progress=bar),
            insist=True,
            **switches,
        )
    if mixture.shortfall is not None:
        say(f"unproject: {mixture.shortfall}; try -k {mixture.k} or -k auto")
        return FAILED
    say(summarise(mixture, names, options.response))
    _deliver(mixture, table, response, names, kind, options)
    return 0


def _check_outputs(options: Namespace) -> str:
    """The format of the estimates, once every output is known to be writable."""
    from unproject.io import check_output

    kind = Report(options, [options.table]).format
    if options.membership is not None:
        check_output(options.membership, [options.table])
        others = [os.path.realpath(path) for path in (options.output, options.plot) if path is not None]
        if os.path.realpath(options.membership) in others:
            raise InputError(f"cannot write {options.membership}: it is named for two outputs")
    return kind


def _spelled_as_in(columns: dict[str, Any], name: str) -> str:
    """The column that `name` means: itself, or else the only one that differs from it just in case."""
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def _feature_names(columns: dict[str, Any], options: Namespace) -> list[str]:
    from unproject.io._cells import shown

    if options.features is not None:
        names = [
            name for word in options.features for name in ([word] if word in columns else word.split(","))
        ]
        names = list(dict.fromkeys(_spelled_as_in(columns, name.strip()) for name in names if name.strip()))
        if options.response in names:
            raise InputError(f"{shown(options.response)} cannot be both the response and a feature")
    else:
        reasons = {
            name: _why_unused(name, cells) for name, cells in columns.items() if name != options.response
        }
        names = [name for name, reason in reasons.items() if reason is None]
        for name, reason in reasons.items():
            if reason is not None:
                say(f"note: column {shown(name)} {reason} and is not used")
    if not names:
        raise InputError(f"{options.table} has no column of numbers to use as a feature")
    return names


def _why_unused(name: str, cells: Any) -> str | None:
    from unproject.io._cells import is_number, resembles_number
    from unproject.io._layout import INDEX_NAMES

    if cells.dtype == object:
        # A column of mistyped numbers stays in, so that it is reported rather than dropped.
        numeric = [is_number(cell) or resembles_number(cell) for cell in cells[:100] if cell]
        return None if 2 * sum(numeric) > len(numeric) else "holds text"
    labels_rows = name.lower() in INDEX_NAMES and not (cells % 1).any() and len(set(cells)) == len(cells)
    return "is an index" if labels_rows else None


def _numbers(columns: dict[str, Any], name: str, path: str) -> Floats:
    import numpy as np

    from unproject._model.numbers import check_range
    from unproject.io._cells import is_number, shown

    if name not in columns:
        known = ", ".join(map(shown, list(columns)[:_LISTED])) + ", ..." * (len(columns) > _LISTED)
        raise InputError(f"{path} has no column {shown(name)}; it has {known}")
    cells = columns[name]
    if cells.dtype == object:
        word = next((cell for cell in cells if cell and not is_number(cell)), cells[0])
        raise InputError(
            f"{path}: column {shown(name)} holds text, such as {shown(word)}, and must hold numbers"
        )
    if len(blank := np.flatnonzero(np.isnan(cells))):
        raise InputError(
            f"{path}: column {shown(name)} is missing in {len(blank):,} of {len(cells):,} rows, "
            f"first in data row {blank[0] + 1}; fill or remove those rows"
        )
    check_range(cells, f"{path}: column {shown(name)}")
    return np.asarray(cells)


def _deliver(
    mixture: Mixture, table: Floats, response: Floats, names: list[str], kind: str, options: Namespace
) -> None:
    import numpy as np

    from unproject._mixture import make_table
    from unproject.io import write_whole

    inputs = [options.table]
    if options.output is not None:
        with write_whole(options.output, inputs) as file:
            _write(file, kind, mixture, names, options.response)
    if options.membership is not None:
        shares = mixture.membership(make_table(table, response))
        header = ",".join(["component", *(f"p{j + 1}" for j in range(mixture.k))])
        with write_whole(options.membership, inputs) as file:
            rows = np.column_stack([shares.argmax(axis=1) + 1, shares.round(15)])
            np.savetxt(file, rows, fmt="%.15g", delimiter=",", header=header, comments="")
    if options.plot is not None:
        from unproject.plot import blank_figure, save_picture
        from unproject.plot.mixture import plot_mixture

        figure = plot_mixture(mixture, make_table(table, response), names, options.response, blank_figure())
        save_picture(figure, options.plot, inputs)
    if options.json or options.output is None:
        _write(sys.stdout.buffer, ".json" if options.json else ".csv", mixture, names, options.response)


def _write(file: BinaryIO, kind: str, mixture: Mixture, names: list[str], response: str) -> None:
    import numpy as np

    from unproject._mixture.summary import notes, terms
    from unproject.io import FORMAT_VERSION, json_line
    from unproject.io._spelling import text_cell

    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "response": response, "features": names}
    record |= asdict(mixture.estimates) | {
        f"{name}_stderr": row for name, row in asdict(mixture.stderr).items()
    }
    facts = ("k", "n_rows", "log_likelihood", "aic", "bic", "converged", "exact")
    record |= {name: getattr(mixture, name) for name in facts}
    if kind == ".json":
        file.write(
            json_line(record | {"bic_by_k": mixture.bic_by_k, "notes": notes(mixture, names)}).encode()
        )
    elif kind == ".npz":
        np.savez(file, **record)
    elif kind == ".npy":
        np.save(file, np.column_stack([mixture.estimates.intercept, mixture.estimates.coef]))
    else:
        lines, cells = ["component,term,estimate,stderr"], [text_cell(name) for name in names]
        for j in range(mixture.k):
            lines += [
                f"{j + 1},{name},{value!r},{error!r}" for name, value, error in terms(mixture, cells, j)
            ]
        file.write("".join(f"{line}\n" for line in lines).encode())
