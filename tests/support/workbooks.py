"""The least that makes an xlsb or ods workbook, with numbers in the given (row, column) cells, from 0."""

import struct
import zipfile

_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _record(kind, body=b""):
    start = bytes([kind]) if kind < 128 else bytes([kind % 128 + 128, kind // 128])
    return start + bytes([len(body)]) + body


def _text(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def write_xlsb(path, cells):
    body = b""
    for (row, column), value in sorted(cells.items()):
        body += _record(0, struct.pack("<I13x", row))
        if isinstance(value, str):
            body += _record(6, struct.pack("<I4x", column) + _text(value))
        else:
            body += _record(5, struct.pack("<I4xd", column, value))
    sheet = _record(129) + _record(148, bytes(16)) + _record(145) + body + _record(146) + _record(130)
    entry = _record(156, struct.pack("<II", 0, 1) + _text("rId1") + _text("Data"))
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("xl/workbook.bin", entry + _record(144) + _record(132))
        book.writestr(
            "xl/_rels/workbook.bin.rels",
            f'<Relationships><Relationship Id="rId1" Type="{_RELATIONS}/worksheet" '
            'Target="worksheets/sheet1.bin"/></Relationships>',
        )
        book.writestr("xl/worksheets/sheet1.bin", sheet)


def write_ods(path, cells):
    """As LibreOffice does, this ends with empty rows out to the sheet's corner."""

    def empty_rows(count):
        cell = '<table:table-cell table:number-columns-repeated="16384"/>'
        return (
            f'<table:table-row table:number-rows-repeated="{count}">{cell}</table:table-row>' if count else ""
        )

    body, height = "", 0
    for row in sorted({row for row, _ in cells}):
        body, height, width = body + empty_rows(row - height) + "<table:table-row>", row + 1, 0
        for column in sorted(column for at, column in cells if at == row):
            if column > width:
                body += f'<table:table-cell table:number-columns-repeated="{column - width}"/>'
            value, width = cells[row, column], column + 1
            kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
            body += f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"
        body += "</table:table-row>"
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="Data">{body}{empty_rows(2**20 - height)}</table:table>'
        book.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
