"""The form of a write-up's manuscript."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from sciworld_lib.config.keys import Kind, Positive, key, whole

_PageSize = Annotated[
    str, Kind(written=lambda: Literal["a4", "A4", "letter", "Letter"], read=lambda name, _: name.lower())
]


@dataclass(frozen=True)
class Manuscript:
    """Describes the keys of `manuscript`. They stand apart from `writeup`, which starts paid work."""

    expected: ClassVar = "a manuscript's form, such as {page_size: letter, max_pages: 8}"

    page_size: _PageSize = key("The size of a page.", "a4")
    font_size: Annotated[int, whole(minimum=10, maximum=12)] = key("The size of the text, in points.", 11)
    max_pages: Positive | None = key(
        "The most pages of the writer's text, with the tables and figures that it places.", None
    )
    concept_figure: bool = key("Let the writer draw one illustration in TikZ.", True)
