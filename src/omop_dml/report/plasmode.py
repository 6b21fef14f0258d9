"""The files of a plasmode simulation."""

import os
from pathlib import Path

from omop_dml import __version__
from omop_dml.report.plots.plasmode import plot_plasmode
from omop_dml.results.csv_files import write_csv
from omop_dml.results.folder import Kind, staged_folder, write_manifest
from omop_dml.simulation.summary import PlasmodeResults

# A manifest of its own, so that a study's results can share the folder.
PLASMODE = Kind("plasmode.json", "omop-dml plasmode")
PLASMODE_FILES = ("plasmode.csv", "plasmode_replicates.csv", "plasmode.png", "plasmode.svg")


def save_plasmode(results: PlasmodeResults, folder: str | os.PathLike[str]) -> None:
    """Write the tables and the plot. Earlier ones are replaced, and nothing else is."""
    with staged_folder(Path(folder), PLASMODE_FILES, PLASMODE) as stage:
        summary, replicates, png, svg = (stage / name for name in PLASMODE_FILES)
        write_csv(results.summary, summary)
        write_csv(results.replicates, replicates)
        figure = plot_plasmode(results)
        figure.savefig(png, dpi=110)
        figure.savefig(svg, metadata={"Date": None})
        about = {"format_version": 1, "package_version": __version__, "notes": results.notes}
        write_manifest(stage, about | {"settings": results.settings.model_dump()}, PLASMODE)
