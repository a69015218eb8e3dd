"""Make a dataset from your own tables: files, data frames, or RecBole's atomic files."""

from mtamcr_env.importing.build import import_dataset, import_recbole
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Imported

__all__ = ["ImportOptions", "Imported", "import_dataset", "import_recbole"]
