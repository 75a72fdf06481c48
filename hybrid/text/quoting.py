"""Whether a tab-separated file quotes its cells. Spreadsheets and pandas do, and most data sets don't."""

import csv
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

log = logging.getLogger(__name__)


def is_quoted(lines: Iterable[str], width: int, path: Path, above: int) -> bool:
    """`lines` are those below line `above`, where a header of `width` cells ends.

    It is, unless some row can only be read without quoting, or would swallow others, and no row needs quoting.
    """
    record: list[str] = []  # the lines of the row being read

    def noted() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    reader = csv.reader(noted(), delimiter="\t", strict=True)
    needed = impossible = False
    doubtful = None  # the first lines that are whole rows without quoting, and one row with it
    while True:
        record.clear()
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            impossible |= all(line.rstrip().count("\t") < width for line in record)
            continue
        if '"' not in record[0]:
            continue
        widths = [line.count("\t") + 1 for line in record if line.strip()]
        if any(each != width for each in widths):
            needed |= len(cells) == width
        elif len(cells) != width:
            impossible = True
        elif len(widths) > 1:
            doubtful = doubtful or (above + reader.line_num - len(record) + 1, above + reader.line_num)
        else:
            needed |= any('"' in cell and '"{}"'.format(cell.replace('"', '""')) in record[0] for cell in cells)

    if impossible and not needed:
        return False
    if not doubtful:
        return True
    quoted = needed or ".tsv" not in path.name.lower()
    log.warning(
        "%s, lines %d to %d may be rows of their own, or one row with a quoted cell. Reading them as %s. To be sure, "
        "save the table as JSON Lines.",
        path,
        *doubtful,
        "one row" if quoted else "rows, and all quotation marks as text",
    )
    return quoted
