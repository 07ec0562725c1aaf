"""`unproject regress`: a mixture of linear regressions from one table."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, BinaryIO

from unproject.cli import _options
from unproject.cli._report import Report
from unproject.cli._terminal import FAILED, ProgressBar, say, standard_output

if TYPE_CHECKING:
    from unproject._mixture import Mixture
    from unproject.cli._regression_table import Regression


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "table", metavar="TABLE", help="CSV, TSV, text with spaces, .xlsx or .npy; - for stdin"
    )
    parser.add_argument("--response", required=True, metavar="NAME", help="the column to explain")
    parser.add_argument(
        "--features",
        nargs="+",
        metavar="NAME",
        help="the columns that explain it; one of text becomes indicators (default: all other numbers)",
    )
    parser.add_argument(
        "--group", metavar="NAME", help="a column such as the subject: its rows share a component"
    )
    parser.add_argument("--weight", metavar="NAME", help="a column that says how often each row counts")
    parser.add_argument(
        "-k", type=_options.count, default=2, help="the number of components, or auto (default: 2)"
    )
    parser.add_argument(
        "--no-intercept", dest="intercept", action="store_false", help="lines through the origin"
    )
    parser.add_argument("--shared-variance", action="store_true", help="one noise level for all components")
    parser.add_argument(
        "--keep-outliers", action="store_true", help="fit even the rows that no line explains"
    )
    _options.add_seed(parser)
    _options.add_output(parser, points=False)
    parser.add_argument("--membership", metavar="FILE", help="save each row's component probabilities as CSV")
    _options.add_tables(parser)


def run(options: Namespace) -> int:
    from threadpoolctl import threadpool_limits

    from unproject._mixture import fit_mixture
    from unproject._mixture.summary import summarise
    from unproject._model.context import make_context
    from unproject.cli._regression_table import read_regression

    kind = Report(options, [options.table]).format
    data = read_regression(options)
    # Not `serial_blas`, which loads SciPy: that takes longer than most fits.
    with threadpool_limits(1), ProgressBar() as bar:
        mixture = fit_mixture(
            data.table,
            options.k,
            make_context(options.seed, progress=bar),
            fit_intercept=options.intercept,
            shared_variance=options.shared_variance,
            outliers=not options.keep_outliers,
            insist=True,
        )
    if mixture.shortfall is not None:
        say(f"unproject: {mixture.shortfall}; try -k {mixture.k} or -k auto")
        return FAILED
    say(summarise(mixture, data.names, data.response, first_row=1))
    _deliver(mixture, data, kind, options)
    return 0


def _deliver(mixture: Mixture, data: Regression, kind: str, options: Namespace) -> None:
    from unproject.io import write_whole

    inputs = [options.table]
    if options.output is not None:
        with write_whole(options.output, inputs) as file:
            _write(file, kind, mixture, data.names, data.response)
    if options.membership is not None:
        with write_whole(options.membership, inputs) as file:
            _write_membership(file, mixture, data)
    if options.plot is not None:
        from unproject.plot import blank_figure, save_picture
        from unproject.plot.mixture import plot_mixture

        figure = plot_mixture(
            mixture, data.table.take(~data.summaries), data.names, data.response, blank_figure()
        )
        save_picture(figure, options.plot, inputs)
    if options.json or options.output is None:
        with standard_output() as file:
            _write(file, ".json" if options.json else ".csv", mixture, data.names, data.response)


def _write_membership(file: BinaryIO, mixture: Mixture, data: Regression) -> None:
    import numpy as np

    shares = mixture.membership(data.table).round(15)
    rows = np.column_stack([shares.argmax(axis=1) + 1, shares])
    rows[mixture.outliers | data.summaries] = 0
    header = ",".join(["component", *(f"p{j + 1}" for j in range(mixture.k))])
    np.savetxt(file, rows, fmt="%.15g", delimiter=",", header=header, comments="")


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
    record["outlier_rows"] = np.flatnonzero(mixture.outliers) + 1
    if kind == ".json":
        file.write(json_line(record | {"bic_by_k": mixture.bic_by_k, "notes": notes(mixture, names, 1)}))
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
