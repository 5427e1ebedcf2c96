"""What the chapters use to check their papermill parameters and to record their numbers."""

from vduq.notebook import rules
from vduq.notebook.extras import require_extras
from vduq.notebook.parameters import check_parameters, listed, output_path, table_options
from vduq.notebook.recording import MIME_TYPE, record, record_figures, recorded

__all__ = [
    "MIME_TYPE",
    "check_parameters",
    "listed",
    "output_path",
    "table_options",
    "record",
    "record_figures",
    "recorded",
    "require_extras",
    "rules",
]
