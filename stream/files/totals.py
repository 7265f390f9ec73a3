"""Rows of totals, which would count the other rows a second time."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stream.events.verdicts import Rejection, quoted
from stream.files.table import Row

_WORD = (
    r"(?:(?:grand|sub)[ -]?)?totals?|sum|total général|totale|totaal"
    r"|summe|gesamt(?:summe|ergebnis)?|итого|合计|合計"
)
_LABEL = re.compile(rf"\W*(?:{_WORD})\s*(?:[:(].*|\s[-\u2013\u2014]\s.*|\W*)", re.IGNORECASE)
_DASHES = "-\u2013\u2014"
_MARGIN = "All"  # as pandas labels one; it leaves any further names blank


def labelled(
    rows: Iterable[Row], name_columns: Collection[int], item_columns: Collection[int]
) -> Iterator[tuple[int, list[Any], str | None]]:
    """Each row, with the cell which shows that it is a row of totals, if it is one."""
    above: list[Any] = []
    for line, cells in rows:
        yield line, cells, _label(cells, above or cells, name_columns, item_columns)
        above = cells


def _label(
    cells: list[Any], above: list[Any], name_columns: Collection[int], item_columns: Collection[int]
) -> str | None:
    first = 0
    while first + 1 < len(cells) and not str(cells[first] or "").strip(_DASHES):
        first += 1
    items = [cells[index] for index in item_columns]
    for index in name_columns if first in name_columns else (first, *name_columns):
        if type(cell := cells[index]) is not str:
            continue
        # A spreadsheet names a subtotal after the group above it, as in "North Total".
        if "Total" in cell and cell in (f"{above[index]} Total", f"Total {above[index]}"):
            return cell
        if _LABEL.fullmatch(cell) or (cell == _MARGIN and items and _are_blank_or_margin(items)):
            return cell
    dashes = [item for item in items if type(item) is str and item and not item.strip(_DASHES)]
    return dashes[0] if items and dashes == items else None


def _are_blank_or_margin(items: list[Any]) -> bool:
    return all(item in ("", None, _MARGIN) for item in items)


def refusal_of_totals(label: str) -> Rejection:
    detail = (
        f"looks like a row of totals ({quoted(label)}); "
        "give --totals skip to leave such rows out, or --totals keep to count them"
    )
    return Rejection("row", "invalid", detail)
