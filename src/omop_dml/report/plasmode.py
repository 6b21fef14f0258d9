"""The files of a plasmode simulation."""

import os
from pathlib import Path

from omop_dml import __version__
from omop_dml.report.files import add_drawings
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import Kind, staged_folder, write_manifest
from omop_dml.simulation.summary import PlasmodeResults

# A manifest of its own, so that a study's results can share the folder.
PLASMODE = Kind("plasmode.json", "omop-dml plasmode")
PLASMODE_FILES = ("plasmode.csv", "plasmode_replicates.csv", "plasmode.png", "plasmode.svg")


def save_plasmode(results: PlasmodeResults, folder: str | os.PathLike[str]) -> None:
    """Write the tables and the plot. Earlier ones are replaced, and nothing else is."""
    summary, replicates, png, svg = PLASMODE_FILES

    def draw(stage: Path) -> None:
        from omop_dml.report.plots.canvas import own_style
        from omop_dml.report.plots.plasmode import plot_plasmode

        with own_style():
            figure = plot_plasmode(results)
            figure.savefig(stage / png, dpi=110)
            figure.savefig(stage / svg, metadata={"Date": None})

    with staged_folder(Path(folder), PLASMODE_FILES, PLASMODE) as stage:
        write_csv(results.summary, stage / summary)
        write_csv(results.replicates, stage / replicates)
        for name in png, svg:  # so that no earlier plot stays beside these tables
            (stage / name).touch()
        about = {"format_version": 1, "package_version": __version__, "notes": results.notes}
        about["settings"] = results.settings.model_dump()
        manifest = write_manifest(stage, about, PLASMODE)
    add_drawings(draw, Path(folder), [png, svg], PLASMODE, manifest)
