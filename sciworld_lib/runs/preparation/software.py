"""Builds a paper's software once, for all of its runs: its image, its Python and its packages."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.images import paper_image, pythons
from sciworld_lib.images.image import Image, is_installed
from sciworld_lib.images.paper_image import Recipe, read_recipe
from sciworld_lib.records.journal import is_in_use, read_state
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.log import shown_as_it_grows
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.sandboxes.container import SOFTWARE
from sciworld_lib.sandboxes.spec import Software
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.software import DEFINITIONS, FILES, PACKAGES, REQUIREMENTS, Build
from sciworld_lib.tasks.sources.repository import describe_gaps
from sciworld_lib.tasks.sources.source import SETUP, Source, is_within
from sciworld_lib.tasks.workspace import options_of
from sciworld_lib.text import one_line

_SITE = "lib/python3*/site-packages"
_SAYS_ITS_VERSION = "import sys; open('version', 'w').write('%d.%d' % sys.version_info[:2])"


def build(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> list[str]:
    """Builds the software if it is missing, and returns how it differs from what the paper asks for."""
    if not software.is_missing(sweep, paper_folder, paper_id):
        return []
    with at_the_bench(sweep, paper_id, paper_folder.preparation_record, "software") as bench:
        if not software.is_missing(sweep, paper_folder, paper_id):
            return []
        folder = software.folder_of(sweep, paper_folder, paper_id)
        # Runs that have begun may be working with a build for another backend.
        guarded.remove(folder if is_in_use(paper_folder) else paper_folder.software)
        folder.mkdir(parents=True)
        bench.sandbox = replace(bench.sandbox, paper=replace(bench.sandbox.paper, gpus=0))
        try:
            built = _build(bench, folder)
        except PaperError as error:
            guarded.remove(folder)
            is_needed = sweep.papers[paper_id].admit and not sweep.is_single_run
            if is_needed and not _has_runs_on_their_own_packages(paper_folder):
                raise
            built = Build(failure=one_line(str(error), 300))
        built.store(folder)
    return [f"its runs go on with their own packages, as {built.failure}"] if built.failure else built.notes


def _has_runs_on_their_own_packages(paper_folder: PaperFolder) -> bool:
    """Tells whether such runs are unfinished. They have been paid for, and need only the paper's data."""
    states = (read_state(record.journal) for record in paper_folder.every_record())
    return any(
        state.has_begun and not state.tested and not options_of(state).has_software for state in states
    )


def has_own_image(source: Source) -> bool:
    """Tells whether a container backend builds an image for this paper, unless one is given."""
    _, recipe = _recipe_of(source)
    return bool(source.spec.recipe or recipe.base) or not all(map(is_installed, recipe.system_packages))


def _recipe_of(source: Source) -> tuple[str, Recipe]:
    """Returns the path of the paper's definition file, and what that and setup.sh ask for."""
    definition = next(filter(source.has, DEFINITIONS), DEFINITIONS[0])
    return definition, read_recipe(source.text(definition), source.text(SETUP))


def _build(bench: Bench, folder: Path) -> Build:
    source = bench.source
    definition, recipe = _recipe_of(source)
    if definition != DEFINITIONS[0]:
        # A program wrote that file's list of Python packages, and it has words that are none.
        recipe = replace(recipe, installs=())
    notes = [f"`{one_line(command, 100)}` in {definition} was not run" for command in recipe.passed_over]
    image = _image(bench, recipe, notes)
    own = Software(image=image.name if image else None, variables=recipe.variables)
    bench.sandbox = replace(bench.sandbox, software=own)
    python = _python(bench, recipe.python, notes)
    built = Build(
        image.short_name if image else None,
        python.name if python else None,
        variables=recipe.variables,
        notes=notes,
    )
    if not (recipe.installs or any(map(source.has, (SETUP, *REQUIREMENTS)))):
        return built

    (folder / PACKAGES).mkdir()
    own = replace(own, python=python, packages=folder / PACKAGES, is_shown=True, is_being_built=True)
    bench.sandbox = replace(bench.sandbox, software=own)
    bench.lay_out_whole_source()
    before = prepared_files.listing(bench.sandbox.workspace)
    with shown_as_it_grows(bench.attempt.record.evaluator_log, bench.sandbox.paper.id):
        _install(bench, recipe, notes)
        local_paths = _tie_to_each_workspace(bench, folder / PACKAGES, notes)
    bench.sandbox.mask.folder(bench.sandbox.workspace, frozenset({"/.cache/uv", "/.cache/pip"}))
    for path in prepared_files.made_since(before, bench.sandbox.workspace):
        (folder / FILES).mkdir(exist_ok=True)
        shutil.move(bench.sandbox.workspace / path, guarded.clear(folder / FILES, path))
    _finish(folder / PACKAGES)
    return replace(built, has_packages=True, local_paths=local_paths)


def _image(bench: Bench, recipe: Recipe, notes: list[str]) -> Image | None:
    sandbox = bench.sandbox
    if sandbox.is_container and not (sandbox.paper.image or sandbox.sweep.image):
        image, shortfalls = paper_image.build_for(sandbox.sweep, recipe)
        notes += shortfalls
        return image
    if more := [name for name in recipe.system_packages if not is_installed(name)]:
        where = "the given image" if sandbox.is_container else "this machine"
        notes.append(f"its system packages ({', '.join(more)}) are not installed, so {where} must have them")
    return None


def _python(bench: Bench, wanted: str | None, notes: list[str]) -> Path | None:
    """Installs the wanted Python. Returns None if the backend's own will do, or no other can be had."""
    sandbox = bench.sandbox
    if not wanted:
        return None
    guarded.remove(sandbox.workspace)
    sandbox.workspace.mkdir(parents=True)
    bench.run("asking for Python's version", "bash", "-c", f"python -c {shlex.quote(_SAYS_ITS_VERSION)}")
    if (at_hand := guarded.read_note(sandbox.workspace, "version")) == wanted:
        return None
    name = f"python-{wanted}-for-containers" if sandbox.is_container else f"python-{wanted}"
    folder = Image.at(sandbox.sweep.backend, sandbox.sweep.records_dir).folder / name
    try:
        pythons.install(wanted, folder, f"{SOFTWARE}/python" if sandbox.is_container else None)
    except HarnessError as error:
        notes.append(f"Python {at_hand} stands in for {wanted}, which conda-forge did not give: {error}")
        return None
    return folder


def _install(bench: Bench, recipe: Recipe, notes: list[str]) -> None:
    source = bench.source
    # No later process may write there, so Python could not keep what it compiles.
    env = {"UV_COMPILE_BYTECODE": "1", "UV_LINK_MODE": "copy"}
    for words in recipe.installs:
        name = f"`{one_line(shlex.join(words), 100)}` of its container recipe"
        ended = bench.run(name, "bash", "-c", f"cd environment && {shlex.join(words)}", env=env)
        if ended.status != 0:
            notes.append(one_line(f"{name} {ended}", 300))
    # A setup.sh that installs the requirements may do so with options of its own.
    requirements = [] if "requirements.txt" in source.text(SETUP) else filter(source.has, REQUIREMENTS)
    steps = {path: f"pip install -r {path}" for path in requirements}
    if source.has(SETUP):
        steps[SETUP] = f"bash {SETUP}"
    for path, script in steps.items():
        ended = bench.run(path, "bash", "-c", script, env=env)
        if ended.status != 0:
            causes = "; ".join(filter(None, [describe_gaps(source), *notes]))
            raise PaperError(
                f"its software was not built, as {path} {one_line(str(ended), 200)}. "
                + (f"Note that {causes}. " if causes else "")
                + f"Mend that file, or give the sweep a way to the package indexes ({bench.see_log})"
            )


def _finish(packages: Path) -> None:
    """Takes out what was only for the build, and makes the rest read-only."""
    for stand_in in packages.glob(f"{_SITE}/pip.py"):
        stand_in.unlink()
    for parent, _, names in os.walk(packages):
        for path in (Path(parent), *(Path(parent, name) for name in names)):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o555)


def _tie_to_each_workspace(bench: Bench, packages: Path, notes: list[str]) -> list[str]:
    """Makes the packages that setup.sh installed from the source itself follow each workspace's own files.

    It takes the bench's folders off Python's path, and returns them as paths in any workspace.
    """
    homes = {bench.sandbox.home}
    if not bench.sandbox.is_container:
        homes.add(str(bench.sandbox.workspace.resolve()))
    # A copy of the method would be scored whatever an agent did to its files.
    for folder in _copied_from_method(packages, homes):
        command = f"uv pip install --no-deps --reinstall --editable {shlex.quote(folder)}"
        if bench.run(f"installing {folder} as editable", "bash", "-c", command).status != 0:
            notes.append(
                f"{folder} can't be made editable, so an agent's changes count only once it installs it"
            )
    return list(dict.fromkeys([*_take_path_lines(packages, homes), *_take_finders(packages, homes)]))


def _relative(path: str, homes: set[str]) -> str | None:
    inside = (home for home in homes if PurePosixPath(path).is_relative_to(home))
    return next((str(PurePosixPath(path).relative_to(home)) for home in inside), None)


def _copied_from_method(packages: Path, homes: set[str]) -> list[str]:
    folders = []
    for origin in map(read_json, packages.glob(f"{_SITE}/*.dist-info/direct_url.json")):
        folder = _relative(unquote(urlsplit(origin.get("url", "")).path), homes)
        is_a_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
        if folder and is_a_copy and (folder == "." or is_within(folder, "method")):
            folders.append(f"./{folder}")
    return folders


def _take_path_lines(packages: Path, homes: set[str]) -> list[str]:
    found: list[str] = []
    for file in packages.glob(f"{_SITE}/*.pth"):
        lines = file.read_text("utf-8", errors="replace").splitlines()
        local = {line: path for line in lines if (path := _relative(line, homes))}
        if local:
            found += local.values()
            file.write_text("".join(f"{line}\n" for line in lines if line not in local), "utf-8")
    return found


def _take_finders(packages: Path, homes: set[str]) -> list[str]:
    """Disables the modules in which setuptools maps each package to its folder, and returns the folders."""
    found: list[str] = []
    for finder in packages.glob(f"{_SITE}/__editable___*_finder.py"):
        mapping = "".join(re.findall(r"(?m)^MAPPING\b.*", finder.read_text("utf-8")))
        paths = [path for text in re.findall(r"'(/[^']+)'", mapping) if (path := _relative(text, homes))]
        if paths:
            found += (str(PurePosixPath(path).parent) for path in paths)
            for loader in finder.parent.glob("__editable__*.pth"):
                if finder.stem in loader.read_text("utf-8"):
                    loader.unlink()
    return found
