"""Reading users' files and writing results. The formats are described in docs/files.md."""

from unproject._model.output import check_output, write_whole
from unproject.io._columns import read_table
from unproject.io._events import Events
from unproject.io._measurements import (
    Measurements,
    holds_several,
    read_directions,
    read_measurements,
    read_noise,
)
from unproject.io._options import TableOptions
from unproject.io._points import read_points
from unproject.io._results import FORMAT_VERSION, json_line, output_format, result_record, write_result
from unproject.io._table import Table

__all__ = [
    "FORMAT_VERSION",
    "Events",
    "Measurements",
    "Table",
    "TableOptions",
    "check_output",
    "holds_several",
    "json_line",
    "output_format",
    "read_directions",
    "read_measurements",
    "read_noise",
    "read_points",
    "read_table",
    "result_record",
    "write_result",
    "write_whole",
]
