"""Build the site from a staged copy, so that the work tree stays clean.

python -m tools.book [NAME ...] first reruns the named chapters. The others keep their committed outputs.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tools import chapters, downloads


def build(site: Path, rerun: Iterable[str] = ()) -> Path:
    """Build the book into ``site`` with warnings as errors, and return its front page."""
    with tempfile.TemporaryDirectory() as folder:
        stage = Path(folder)
        shutil.copytree(chapters.ROOT / "book", stage / "book")
        shutil.copytree(chapters.NOTEBOOKS, stage / "notebooks", ignore=shutil.ignore_patterns("*.py"))
        for name in ("_config.yml", "_toc.yml"):
            shutil.copy(chapters.ROOT / name, stage)
        for name in rerun:
            chapters.refresh(name, stage / "notebooks")
        command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", folder]
        result = subprocess.run([*command, "-W", "-n", "--keep-going", "-q"], stdout=subprocess.PIPE, text=True)
        built = stage / "_build" / "html"
        if result.returncode or not (built / "book" / "index.html").exists():
            raise SystemExit(f"{result.stdout}\nThe book did not build.")
        downloads.add_wheel(built)
        downloads.make_notebooks_standalone(built)
        downloads.split_animations(built)
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(built, site)
    return site / "book" / "index.html"


if __name__ == "__main__":
    print(f"The book is at {build(chapters.ROOT / '_build' / 'html', sys.argv[1:]).as_uri()}")
