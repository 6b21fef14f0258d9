"""Blocks as a Word file, with each table as CSV and each figure as SVG and PNG beside it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import docx
import pandas as pd
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.shared import Cm, Pt

from omop_dml.report.blocks import Absent, Block, Cell, Chart, Forest, Table, Text, Tone, as_cell
from omop_dml.report.plots.canvas import WIDE, Plot, own_style
from omop_dml.report.plots.drawing import draw
from omop_dml.results.csv_files import write_csv

DOCUMENT, DPI = "manuscript.docx", 300
PAGE, MARGIN, TALLEST = (21.0, 29.7), 2.0, 22.0  # cm, for A4
MAX_PIXELS = 30_000  # high
TABLE_POINTS, WIDEST_COLUMN, MAX_SLUG = 7, 24, 40  # the last two in characters


class Drawing(NamedTuple):
    """A figure that only matplotlib draws."""

    title: str
    caption: str
    plot: Plot


@own_style()
def write_parts(name: str, blocks: Iterable[Block | Drawing], folder: Path) -> None:
    document = docx.Document()
    page = document.sections[0]
    page.page_width, page.page_height = map(Cm, PAGE)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(MARGIN)
    document.styles["Normal"].font.name, document.styles["Normal"].font.size = "Arial", Pt(10)
    about = document.core_properties
    about.title, about.author, about.comments = _printable(name)[:250], "", ""
    document.add_heading(_printable(name), 0)
    numbers = {"Table": 0, "Figure": 0}

    def captioned(kind: str, title: str, caption: str) -> Path:
        numbers[kind] += 1
        paragraph = document.add_paragraph()
        paragraph.paragraph_format.keep_with_next, paragraph.paragraph_format.space_before = (
            True,
            Pt(12),
        )
        paragraph.add_run(_printable(f"{kind} {numbers[kind]}. {title}. ")).bold = True
        paragraph.add_run(_printable(caption))
        slug = "-".join(re.findall("[a-z0-9]+", title.lower()))[:MAX_SLUG]
        return folder / f"{kind.lower()}-{numbers[kind]:02}-{slug}"

    for block in blocks:
        if isinstance(block, Chart | Forest):
            block = Drawing(block.title, block.caption, draw(block))
        match block:
            case Text(text, Tone.HEADING):
                document.add_heading(_printable(text), 1)
            case Text(text, _):
                document.add_paragraph(_printable(text))
            case Absent(title, reason):
                document.add_paragraph(_printable(f"{title}: {reason}"))
            case Table():
                _write_csv(
                    block, captioned("Table", block.title, block.caption).with_suffix(".csv")
                )
                _add_table(document, block)
            case Drawing(title, caption, plot):
                _add_figure(document, plot, captioned("Figure", title, caption))
    document.save(str(folder / DOCUMENT))


def _printable(text: str) -> str:
    """XML has no control characters."""
    return "".join(c if c.isprintable() else " " for c in text)


def _lines(given: str | Cell) -> list[str]:
    cell = as_cell(given)
    return list(filter(None, [cell.text, cell.verdict, *cell.notes]))


def _write_csv(table: Table, path: Path) -> None:
    rows = [["; ".join(_lines(cell)) for cell in row.cells] for row in table.rows]
    frame = pd.DataFrame(map(dict, map(enumerate, rows)), columns=range(len(table.headings)))
    write_csv(
        frame.set_axis([", ".join(_lines(one)) for one in table.headings], axis=1),
        path,
        for_spreadsheets=True,
    )


def _characters(table: Table, column: int) -> int:
    """What it needs for its longest line, or for a heading's longest word, with its margins."""
    cells = (row.cells[column] for row in table.rows if len(row.cells) > 1)
    words = " ".join(_lines(table.headings[column])).split()
    longest = max(map(len, [*words, *(line for cell in cells for line in _lines(cell))]), default=0)
    return min(longest, WIDEST_COLUMN) + 4


def _add_table(document: Any, table: Table) -> None:
    count = len(table.headings)
    grid = document.add_table(0, count, "Table Grid")
    shares = [_characters(table, k) for k in range(count)]
    for column, share in zip(grid.columns, shares, strict=True):
        column.width = Cm((PAGE[0] - 2 * MARGIN) * share / sum(shares))
    for place, cells in enumerate([table.headings, *(row.cells for row in table.rows)]):
        row = grid.add_row()
        boxes = row.cells if len(cells) > 1 else [row.cells[0].merge(row.cells[-1])]
        for k, (box, cell) in enumerate(zip(boxes, cells, strict=True)):
            paragraph = box.paragraphs[0]
            paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if k >= table.text_columns else None
            run = paragraph.add_run("\n".join(map(_printable, _lines(cell))))
            run.font.size, run.bold = Pt(TABLE_POINTS), place == 0 or len(cells) == 1
        if place == 0:  # it is repeated on each page
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))


def _add_figure(document: Any, plot: Plot, stem: Path) -> None:
    width, height = plot.get_size_inches()
    stem.with_suffix(".svg").write_text(plot._repr_svg_(), encoding="utf-8")
    with plot.without_font_warnings():
        plot.savefig(stem.with_suffix(".png"), dpi=min(DPI, MAX_PIXELS / height))
    across = (PAGE[0] - 2 * MARGIN) * min(1.3 * width / WIDE, 1)
    document.add_picture(str(stem.with_suffix(".png")), Cm(min(across, TALLEST * width / height)))
