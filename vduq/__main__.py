"""The command line: ``python -m vduq``."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vduq import experiments
from vduq.datasets.sources import SOURCES, data_dir, download
from vduq.experiments import scorecard as scorecard_page
from vduq.files import write_text

app = typer.Typer(help="Run the studies behind the vduq book.", add_completion=False, pretty_exceptions_enable=False)
ResultsDir = Annotated[Path | None, Option(help="The folder of records. By default, the checkout's results/.")]


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, RuntimeError, ImportError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error


@app.command()
def run(
    study: Annotated[str, Argument(help=f"One of: {', '.join(experiments.STUDIES)}.")],
    scale: Annotated[str, Option(help="book, medium, gpu or paper.")] = "book",
    results_dir: ResultsDir = None,
    only: Annotated[list[str] | None, Option(help="A problem or method to keep; may be repeated.")] = None,
    jobs: Annotated[int, Option(help="Runs at a time.")] = 1,
    threads: Annotated[int, Option(help="CPU threads for each run.")] = 1,
    device: Annotated[str, Option(help="The torch device of each run.")] = "cpu",
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler to run on.")] = None,
) -> None:
    """Do the runs of a study that have no record yet."""
    with _errors_as_messages():
        records = experiments.run_study(
            study,
            scale,
            results_dir=results_dir,
            only=only or (),
            jobs=jobs,
            threads=threads,
            device=device,
            scheduler=scheduler,
            report=typer.echo,
        )
    typer.echo(experiments.provenance(records))


@app.command()
def data(
    names: Annotated[list[str], Argument(help=f"Any of: {', '.join(SOURCES)}.")],
    root: Annotated[Path | None, Option(help="The data folder. By default $VDUQ_DATA, or ~/.cache/vduq.")] = None,
) -> None:
    """Download public data sets. Files that are already there are kept."""
    with _errors_as_messages():
        for name in names:
            typer.echo(f"{name}: {len(download(name, root))} new files in {data_dir(root)}")


@app.command()
def scorecard(
    output: Annotated[Path, Option(help="The page to write.")] = Path("book/scorecard.md"),
    results_dir: ResultsDir = None,
) -> None:
    """Write the scorecard page from the stored records."""
    with _errors_as_messages():
        write_text(output, scorecard_page.render(results_dir))
    typer.echo(f"Wrote {output}")


if __name__ == "__main__":
    app()
