"""Whether a tab-separated file quotes its cells. Spreadsheets and pandas do, and most data sets don't."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from hybrid.errors import HybridError


def is_quoted(lines: Iterable[str], width: int, path: Path, above: int) -> bool:
    """`lines` are those below line `above`, where a header of `width` cells ends.

    It is if some row needs quoting, and isn't if some row can only be read without. A file that shows neither, and has
    other rows one way than the other, is refused.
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

    if doubtful and not (needed or impossible):
        raise HybridError(
            f"{path}, lines {doubtful[0]} to {doubtful[1]} may be rows of their own, or one row with a quoted cell. "
            "Save the table as JSON Lines or, if they are one row, put quotation marks round a name in its header."
        )
    return needed or not impossible
