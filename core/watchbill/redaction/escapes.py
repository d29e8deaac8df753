"""Takes one layer of escaping off a line: percent-encoding, backslashes and XML's entities."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from watchbill.redaction.words import Span

_ESCAPES = r"""%[0-7][\dA-Fa-f]|\\(?:[\\"'/nrt]|u00[0-7][\dA-Fa-f]|x[0-7][\dA-Fa-f])|&(?:quot|apos|amp|lt|gt|#x?\d\d);"""
_ESCAPE, _FORM_ESCAPE = re.compile(_ESCAPES), re.compile(rf"{_ESCAPES}|\+")
_CONTROLS = {"n": "\n", "r": "", "t": "\t"}


def lines(text: str) -> Iterator[Span]:
    """Those that have an escape."""
    end = 0
    while found := _ESCAPE.search(text, end):
        end = text.find("\n", found.end()) % (len(text) + 1)
        yield text.rfind("\n", 0, found.start()) + 1, end


def decoded(line: str) -> str:
    return _pattern(line).sub(lambda found: _character(found[0]), line)


def in_original(line: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Where these spans of the decoded line are in the line itself."""
    places, shifts = [0], [0]
    for found in _pattern(line).finditer(line):
        shifts.append(shifts[-1] + len(found[0]) - len(_character(found[0])))
        places.append(found.end() - shifts[-1])
    for start, end in spans:
        yield start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_right(places, end) - 1]


def _pattern(line: str) -> re.Pattern[str]:
    # A form writes a space as a plus sign.
    return _FORM_ESCAPE if "%20" not in line and re.search("%[23][0-9A-F]", line) else _ESCAPE


@lru_cache(maxsize=1024)
def _character(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if len(escape) > 2:
        return chr(int(escape[-2:], 16)).replace("\r", "")
    return " " if escape == "+" else _CONTROLS.get(escape[1], escape[1])
