"""What `sw check` found wrong with a paper's present source."""

from sciworld_lib.environments.source import Source, read_coefficients
from sciworld_lib.files.atomic import read_json
from sciworld_lib.phases.pins import source_pin
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.scoring.assessment import coefficient_flags


def failed_checks(place: PaperFolder, modes: list[str]) -> dict[str, str] | None:
    """None if it is unchecked. Coefficients can be mended without a new check, so they are read anew."""
    stored, source = read_json(place.check), Source(place.source)
    if not stored or not source.exists or stored["source"] != source_pin(source):
        return None
    anchor = source.anchor()
    flags = [
        f"{flag} ({mode})"
        for mode in modes
        for flag in coefficient_flags(anchor, read_coefficients(place.coefficients, mode))
    ]
    return dict(stored["failed"]) | (
        {"coefficients": f"{', '.join(flags)}; see `sw calibrate`"} if flags else {}
    )
