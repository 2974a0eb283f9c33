"""Finds a competition's layout: MLE-bench's own competitions by their ids, and any other by its files."""

import os
from itertools import islice
from pathlib import Path

from sciworld_lib.extras.mlebench.competition import Competition
from sciworld_lib.extras.mlebench.validation import tables
from sciworld_lib.extras.mlebench.validation.layouts import Layout, Names, Pictures, Recordings, Table

_TRAIN = "train.csv"
_TEST = "test.csv"
_TRAIN_LABELS = "train_labels.csv"
_TOKEN_ID = {"id": "{sentence_id}_{token_id}"}
_OF_MOLECULES = (
    "dipole_moments.csv",
    "magnetic_shielding_tensors.csv",
    "mulliken_charges.csv",
    "potential_energy.csv",
    "scalar_coupling_contributions.csv",
)
# Each follows from the competition's prepare.py. A competition that its files alone describe is not here.
_KNOWN: dict[str, Layout] = {
    "AI4Code": Table("train_orders.csv"),
    "aerial-cactus-identification": Table(_TRAIN),
    "bms-molecular-translation": Table(_TRAIN_LABELS),
    "cassava-leaf-disease-classification": Table(_TRAIN, left_out=("train_tfrecords",)),
    "chaii-hindi-and-tamil-question-answering": Table(
        _TRAIN, _TEST, made={"PredictionString": "{answer_text}"}
    ),
    "champs-scalar-coupling": Table(_TRAIN, _TEST, group="molecule_name", related=_OF_MOLECULES),
    "denoising-dirty-documents": Pictures("train_cleaned", related=("train",)),
    "detecting-insults-in-social-commentary": Table(
        _TRAIN, _TEST, id="Comment", made={"Usage": "PrivateTest"}
    ),
    "dogs-vs-cats-redux-kernels-edition": Names("train", r"(cat|dog)\.\d+\.jpg", {"cat": 0, "dog": 1}),
    "freesound-audio-tagging-2019": Table("train_curated.csv", classes="labels"),
    "hms-harmful-brain-activity-classification": Table(_TRAIN, _TEST, group="spectrogram_id"),
    "imet-2020-fgvc7": Table(_TRAIN),
    "invasive-species-monitoring": Table("train_labels.csv.zip"),
    "iwildcam-2019-fgvc6": Table(
        _TRAIN, _TEST, id="Id", group="location", made={"Id": "{id}", "Category": "{category_id}"}
    ),
    "kuzushiji-recognition": Table(_TRAIN),
    "mlsp-2013-birds": Recordings(
        "essential_data/rec_labels_test_hidden.txt", related=("essential_data/CVfolds_2.txt",)
    ),
    "movie-review-sentiment-analysis-kernels-only": Table("train.tsv.zip", "test.tsv.zip"),
    "new-york-city-taxi-fare-prediction": Table("labels.csv", _TEST),
    "nomad2018-predict-transparent-conductors": Table(_TRAIN, _TEST),
    "paddy-disease-classification": Names("train_images", related=(_TRAIN,)),
    "random-acts-of-pizza": Table("train.json", "test.json", left_out=("train.zip",)),
    "ranzcr-clip-catheter-line-classification": Table(_TRAIN, related=("train_annotations.csv",)),
    "rsna-miccai-brain-tumor-radiogenomic-classification": Table(_TRAIN_LABELS),
    "seti-breakthrough-listen": Table(_TRAIN_LABELS),
    "siim-isic-melanoma-classification": Table(_TRAIN, _TEST, left_out=("tfrecords",)),
    "tensorflow-speech-recognition-challenge": Names("train", r"audio/([a-z]+)/[^/]+\.wav"),
    "text-normalization-challenge-english-language": Table(
        "en_train.csv.zip", "en_test_2.csv.zip", group="sentence_id", made=_TOKEN_ID
    ),
    "text-normalization-challenge-russian-language": Table(
        "ru_train.csv.zip", "ru_test_2.csv.zip", group="sentence_id", made=_TOKEN_ID
    ),
    "tgs-salt-identification-challenge": Table(_TRAIN, related=("train/masks",)),
    "the-icml-2013-whale-challenge-right-whale-redux": Names("train2.zip", r".*_([01])\.aif"),
    "ventilator-pressure-prediction": Table(_TRAIN, _TEST, group="breath_id"),
}
_LABELS = (_TRAIN, _TRAIN_LABELS, "labels.csv", "train.tsv", "train.json")
_INPUTS = (_TEST, "test.tsv", "test.json")
_LOOKED_AT = 20


class NoLayout(Exception):
    """Says why no validation set can be cut from a competition."""


def layout_of(competition: Competition) -> Layout:
    """Returns the layout by which a validation set can be cut, or raises NoLayout."""
    try:
        layout = _KNOWN.get(competition.name) or _by_its_files(competition)
        obstacle = layout.obstacle(competition)
    except (OSError, *tables.FLAWS) as error:
        obstacle = f"its tables can't be read ({error})"
    if obstacle:
        raise NoLayout(obstacle)
    return layout


def _by_its_files(competition: Competition) -> Layout:
    public = competition.public
    names = set(os.listdir(public)) - {competition.sample.name, "description.md"}
    if names == {"train", "test"} and _has_a_folder_for_each_class(competition):
        return Names("train")
    labels = next(filter(names.__contains__, _LABELS), "")
    if not labels:
        raise NoLayout("its training labels are in no form that can be divided")
    inputs = next(filter(names.__contains__, _INPUTS), "")
    if others := [name for name in names - {labels, inputs} if not _holds_only_inputs(public / name)]:
        raise NoLayout(f"its {min(others)} might hold the labels too")
    given = Table(labels, inputs).given_columns(competition)
    id_column, *input_columns = given
    if inputs and id_column not in input_columns:
        raise NoLayout(f"the first column of its sample is none of {inputs}")
    answers = set(tables.header(competition.answers))
    if not answers.issuperset(tables.header(competition.sample)):
        raise NoLayout("its answers are in another form than a submission")
    own = tables.header(public / labels)
    hidden = [name for name in own if name not in given]
    classes = answers.difference(own)
    is_one_hot = len(hidden) == 1 and len(classes) > 1
    return Table(labels, inputs, classes=hidden[0] if is_one_hot else "")


def _holds_only_inputs(folder: Path) -> bool:
    """Tells whether it is a folder of plain files, of a kind that the test set has too."""
    is_for_both = "train" not in folder.name and folder.name.startswith(("test", "images", "audio"))
    has_twin = "train" in folder.name and folder.with_name(folder.name.replace("train", "test")).is_dir()
    return (is_for_both or has_twin) and _are_folders(folder) == {False}


def _has_a_folder_for_each_class(competition: Competition) -> bool:
    has_one_label = len(tables.header(competition.answers)) == 2
    public = competition.public
    return (
        has_one_label
        and _are_folders(public / "train") == {True}
        and _are_folders(public / "test") == {False}
    )


def _are_folders(folder: Path) -> set[bool]:
    """Says of a folder's first few entries whether they are folders. It may have a million."""
    if not folder.is_dir():
        return set()
    with os.scandir(folder) as entries:
        return {entry.is_dir() for entry in islice(entries, _LOOKED_AT)}
