"""A regression table as a Word document."""

from collections.abc import Sequence
from typing import Any

from docx import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, Pt, RGBColor

# python-docx has no call for a border or a field, so these two are written as XML.
_RULE = f'<w:tcBorders {nsdecls("w")}><w:top w:val="single" w:sz="6"/></w:tcBorders>'
_NUMBER = f'<w:fldSimple {nsdecls("w")} w:instr="SEQ Table"><w:r><w:t>1</w:t></w:r></w:fldSimple>'


def word_document(
    caption: str | None,
    spans: list[tuple[str, int]],
    rows: Sequence[tuple[str, str, tuple[str, ...]]],
    notes: str,
    widest_number: int,
) -> Any:
    """`spans` head the columns, and each of `rows` has its section, its label and its cells."""
    document, fits = Document(), sum(size for _, size in spans)
    page, share = document.sections[0], max(0.2, 0.55 - 0.07 * fits)
    page.left_margin = page.right_margin = Inches(0.75)
    # Word breaks a number that is too wide for its cell, so the type shrinks and then the page turns.
    ems, whole = 0.6 * widest_number * fits / (1 - share), Inches(7)
    if whole < Pt(7 * ems):
        page.orientation, whole = WD_ORIENT.LANDSCAPE, Inches(9.5)
        page.page_width, page.page_height = page.page_height, page.page_width
    points = max(6, min(10, int(whole.pt / ems)))
    style = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(points)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1
    if caption:
        font = document.styles["Caption"].font
        font.size, font.bold, font.color.rgb = Pt(11), False, RGBColor(0, 0, 0)
        title = document.add_paragraph("Table ", "Caption")
        title.alignment = WD_ALIGN_PARAGRAPH.CENTER
        title.paragraph_format.element.append(parse_xml(_NUMBER))
        title.add_run(f": {caption}")
    table = document.add_table(0, 0)
    table.autofit = False
    for part in [share, *[(1 - share) / fits] * fits]:
        table.add_column(round(whole * part))
    _add_row(table, [("", 1), *spans], is_ruled=True)
    above = ""
    for section, label, cells in rows:
        _add_row(table, [(text, 1) for text in (label, *cells)], is_ruled=section != above)
        above = section
    _add_row(table, [(notes, fits + 1)], is_ruled=True, size=Pt(points - 1))
    return document


def _add_row(table: Any, texts: list[tuple[str, int]], is_ruled: bool, size: Pt | None = None) -> None:
    cells, at = table.add_row().cells, 0
    for text, span in texts:
        cell = cells[at].merge(cells[at + span - 1]) if span > 1 else cells[at]
        paragraph = cell.paragraphs[0]
        paragraph.add_run(text).font.size = size
        if at:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            # Narrows the cell's margins, which leaves a number more room.
            paragraph.paragraph_format.left_indent = paragraph.paragraph_format.right_indent = Pt(-4)
        if is_ruled:
            paragraph.paragraph_format.element.getparent().get_or_add_tcPr().append(parse_xml(_RULE))
        at += span
