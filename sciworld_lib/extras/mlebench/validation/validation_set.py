"""A competition's validation set on disk, and the data that a search gets with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from sciworld_lib.errors import PaperError
from sciworld_lib.extras.mlebench.competition import Competition
from sciworld_lib.extras.mlebench.validation import tables
from sciworld_lib.extras.mlebench.validation.layouts import INPUTS, Layout
from sciworld_lib.files import guarded
from sciworld_lib.records.lease import waiting_for

SAMPLE = "sample_validation.csv"
_GUESSES = 100  # The set's sample repeats this many rows of the competition's.


@dataclass(frozen=True)
class ValidationSet:
    competition: Competition
    layout: Layout
    folder: Path

    @property
    def answers(self) -> Path:
        return self.folder / "answers.csv"

    @property
    def sample(self) -> Path:
        return self._data / SAMPLE

    @property
    def _data(self) -> Path:
        return self.folder / "data"

    def make(self, problem_with: Callable[["ValidationSet"], str]) -> None:
        """Cuts the set unless it is there, and keeps it only if `problem_with` finds none."""
        if self.folder.is_dir():
            return
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(self.folder.with_suffix(".lease")):
            if self.folder.is_dir():
                return
            staged = ValidationSet(self.competition, self.layout, self.folder.with_suffix(".cutting"))
            guarded.remove(staged.folder)
            if problem := staged._cut() or problem_with(staged):
                guarded.remove(staged.folder)
                raise PaperError(
                    f"a search needs a validation set, and none can be cut from {self.layout.labels}: "
                    f"{problem}. Leave the competition out, or the strategy",
                    retry=False,
                )
            staged.folder.rename(self.folder)

    def shown(self) -> dict[str, Path]:
        """Returns a search's data by its paths below data/. All that is not divided is still shared."""
        own = [*self.layout.divided, SAMPLE, *(path.name for path in self._data.glob(f"{INPUTS}*"))]
        # The user may have unpacked an archive in place, and some competitions have both forms.
        twins = [name for path in own for name in (path.removesuffix(".zip"), f"{path}.zip")]
        public = self.competition.public
        shared = _all_but(public, {public / path for path in (*twins, *self.layout.left_out)})
        files = {str(path.relative_to(public)): path.resolve() for path in shared}
        return files | {path: self._data / path for path in own}

    def _cut(self) -> str:
        """Writes the set, and returns what is wrong with the training data, if anything is."""
        competition = self.competition
        for path in self.layout.divided:
            (self._data / path).parent.mkdir(parents=True, exist_ok=True)
        try:
            answers = self.layout.cut(competition, self._data)
            tables.write(self.answers, self.layout.answer_columns(competition), answers)
            tables.write(self.sample, tables.header(competition.sample), self._guesses())
        except KeyError as error:
            return f"it has no column {error}"
        except tables.FLAWS as error:
            return str(error)
        return "" if tables.header(self.answers) else "it is too small"

    def _guesses(self) -> Iterator[tables.Row]:
        """Yields the sample's rows. Of the answers, they have only the columns that an agent may see."""
        given = self.layout.given_columns(self.competition)
        guesses = cycle(islice(tables.rows(self.competition.sample), _GUESSES))
        for answer, guess in zip(tables.rows(self.answers), guesses, strict=False):
            yield guess | {name: answer[name] for name in given if name in answer}


def _all_but(folder: Path, excluded: set[Path]) -> Iterator[Path]:
    """Yields the fewest paths that cover a folder without those that are excluded."""
    for path in sorted(set(folder.iterdir()) - excluded):
        if any(path in one.parents for one in excluded):
            yield from _all_but(path, excluded)
        else:
            yield path
