"""Reading users' files and writing results. The formats are described in docs/files.md."""

from unproject.io._columns import read_columns
from unproject.io._whole import check_output, write_whole

__all__ = ["check_output", "read_columns", "write_whole"]
