"""The validation set that is cut for a search, in each kind of layout."""

import csv
import io
import json
import zipfile

import pytest
from PIL import Image
from support.mlebench import add_competition

from sciworld_lib.errors import PaperError
from sciworld_lib.extras.mlebench.competition import Settings, Suite
from sciworld_lib.extras.mlebench.validation.recognition import NoLayout, layout_of
from sciworld_lib.extras.mlebench.validation.validation_set import ValidationSet

IDS = range(60)


def table(header, rows):
    return "\n".join([header, *rows, ""])


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.fixture
def lay_out(tmp_path):
    """Makes a competition with these public files, whose answers and sample are one table."""

    def make(name, answers, files):
        add_competition(tmp_path, name)
        competition = Suite(tmp_path, Settings("checkout", [name], "data")).competition(name)
        for path in ("train.csv", "test.csv"):
            (competition.public / path).unlink()
        for path in (competition.answers, competition.sample):
            path.write_text(answers)
        for path, content in files.items():
            (competition.public / path).parent.mkdir(parents=True, exist_ok=True)
            (competition.public / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return competition

    return make


@pytest.fixture
def cut(lay_out, tmp_path):
    """Returns what a search is shown of such a competition, and the validation set's answers."""

    def make(*arguments):
        competition = lay_out(*arguments)
        validation = ValidationSet(competition, layout_of(competition), tmp_path / "cut")
        validation.make(lambda _: "")
        answers = rows_of(validation.answers)
        assert answers and len(rows_of(validation.sample)) == len(answers)
        return validation.shown(), answers

    return make


def test_a_label_of_images_is_spread_over_the_answers_columns(cut):
    files = {f"{folder}/{n}.jpg": "" for n in IDS for folder in ("train", "test")}
    files["labels.csv"] = table("id,breed", (f"{n},{'ab'[n % 2]}" for n in IDS))
    shown, answers = cut("own", "id,a,b\n900,0.5,0.5\n", files)
    assert all(row[1:] == (["0", "1"] if int(row[0]) % 2 else ["1", "0"]) for row in answers)
    held = [row[0] for row in answers]
    assert rows_of(shown["validation.csv"]) == [[n] for n in held]
    assert rows_of(shown["sample_validation.csv"]) == [[n, "0.5", "0.5"] for n in held]
    assert sorted(map(int, held + [row[0] for row in rows_of(shown["labels.csv"])])) == list(IDS)
    assert shown["train"].parent.name == "public"


def test_the_rows_that_stay_keep_their_bytes_and_the_sample_has_no_label(cut):
    lines = {f"text\r\n{n}": f'{n % 2},,"text\r\n{n}"' for n in IDS}
    files = {"train.csv": table("Insult,Date,Comment", lines.values()), "test.csv": "Date,Comment\n,x\n"}
    shown, answers = cut("detecting-insults-in-social-commentary", "Insult,Date,Comment\n0.5,,x\n", files)
    held = [row[2] for row in answers]
    kept = (line for text, line in lines.items() if text not in held)
    assert shown["train.csv"].read_bytes().decode() == table("Insult,Date,Comment", kept)
    assert rows_of(shown["sample_validation.csv"]) == [["0.5", "", text] for text in held]


def test_a_json_table_loses_what_the_test_set_lacks_and_its_copy_is_left_out(cut):
    train = [{"id": n, "text": "please", "votes": 3, "won": n % 2 == 1} for n in IDS]
    files = {"train.json": json.dumps(train), "test.json": '[{"id": 900, "text": ""}]', "train.zip": ""}
    shown, answers = cut("random-acts-of-pizza", "id,won\n900,0\n", files)
    assert all(int(won) == int(n) % 2 for n, won in answers) and "train.zip" not in shown
    assert json.loads(shown["validation.json"].read_text()) == [
        {"id": int(n), "text": "please"} for n, _ in answers
    ]
    assert len(json.loads(shown["train.json"].read_text())) == len(IDS) - len(answers)


def test_a_sentence_in_a_zipped_table_is_held_out_whole(cut):
    train = table("sentence_id,token_id,before,after", (f"{n},{t},1,one" for n in IDS for t in (0, 1)))
    files = {
        "en_train.csv.zip": zipped({"en_train.csv": train}),
        "en_train.csv": train,
        "en_test_2.csv.zip": zipped({"en_test_2.csv": "sentence_id,token_id,before\n0,0,1\n"}),
    }
    shown, answers = cut("text-normalization-challenge-english-language", "id,after\n0_0,1\n", files)
    held = {row[0].partition("_")[0] for row in answers}
    assert sorted(answers) == sorted([f"{n}_{t}", "one"] for n in held for t in (0, 1))
    rest = zipfile.ZipFile(shown["en_train.csv.zip"]).read("en_train.csv").decode().split()[1:]
    assert {line.split(",")[0] for line in rest} == set(map(str, IDS)) - held and "en_train.csv" not in shown


def test_other_tables_and_masks_lose_the_held_items(cut):
    files = {f"train/{folder}/{n}.png": "" for n in IDS for folder in ("images", "masks")}
    files["train.csv"] = table("id,rle_mask", (f"{n},1 {n}" for n in IDS))
    shown, answers = cut("tgs-salt-identification-challenge", "id,rle_mask\n900,1 1\n", files)
    kept = set(map(str, IDS)) - {row[0] for row in answers}
    assert {path.stem for path in shown["train/masks"].iterdir()} == kept
    assert "train" not in shown and len(list(shown["train/images"].iterdir())) == len(IDS)


def test_files_in_a_folder_for_each_class_are_renamed(cut):
    files = {f"train/{'ab'[n % 2]}/{n}.png": "ab"[n % 2] for n in IDS} | {"test/x.png": ""}
    shown, answers = cut("own", "file,kind\nx.png,a\n", files)
    assert {path.name: path.read_text() for path in shown["validation"].iterdir()} == dict(answers)
    assert len(list(shown["train"].glob("*/*"))) == len(IDS) - len(answers)


def test_files_whose_names_in_an_archive_are_labels_are_renamed(cut):
    clips = {f"train2/day_TRAIN{n}_{n % 2}.aif": str(n % 2) for n in IDS}
    name = "the-icml-2013-whale-challenge-right-whale-redux"
    shown, answers = cut(name, "clip,probability\nx.aif,0\n", {"train2.zip": zipped(clips)})
    assert {path.name: path.read_text() for path in shown["validation"].iterdir()} == dict(answers)
    assert len(zipfile.ZipFile(shown["train2.zip"]).namelist()) == len(IDS) - len(answers)


def test_a_picture_gives_an_answer_for_each_pixel(cut):
    clean = io.BytesIO()
    Image.frombytes("L", (2, 1), b"\0\xff").save(clean, "png")
    files = {f"train_cleaned/{n}.png": clean.getvalue() for n in IDS} | {f"train/{n}.png": "" for n in IDS}
    shown, answers = cut("denoising-dirty-documents", "id,value\n9_1_1,1\n", files)
    held = {path.stem for path in shown["validation"].iterdir()}
    assert sorted(answers) == sorted(row for n in held for row in ([f"{n}_1_1", "0.0"], [f"{n}_1_2", "1.0"]))
    assert not held & {path.stem for path in shown["train_cleaned"].iterdir()}


def test_a_recording_gives_an_answer_for_each_species(cut):
    labels = "essential_data/rec_labels_test_hidden.txt"
    files = {
        labels: table("rec_id,[labels]", (f"{n},{'?' if n % 3 == 0 else '2,11'}" for n in IDS)),
        "essential_data/CVfolds_2.txt": table("rec_id,fold", (f"{n},0" for n in IDS)),
    }
    shown, answers = cut("mlsp-2013-birds", "Id,Probability\n0,0\n", files)
    held = [int(n) for (n,) in rows_of(shown["validation.csv"])]
    assert [int(n) for n, heard in answers if heard == "1"] == [100 * n + s for n in held for s in (2, 11)]
    assert all(n % 3 for n in held)
    assert sorted(held + [int(row[0]) for row in rows_of(shown[labels])]) == list(IDS)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"train.parquet": ""}, "in no form that can be divided"),
        ({"train.csv": "id,y\n1,1\n", "train_masks/1.png": ""}, "train_masks might hold the labels"),
        ({"train.csv": "id,y\n1,1\n", "train/a/1.png": "", "test/2.png": ""}, "train might hold the labels"),
        ({"train.csv": "id,z\n1,1\n"}, "not made of columns"),
        ({"train.json": "{}"}, "can't be read"),
    ],
)
def test_no_set_is_promised_where_none_can_be_cut(lay_out, files, reason):
    with pytest.raises(NoLayout, match=reason):
        layout_of(lay_out("own", "id,y\n900,0\n", files))


def test_a_set_without_rows_is_not_kept(cut, tmp_path):
    with pytest.raises(PaperError, match="too small"):
        cut("own", "id,y\n900,0\n", {"train.csv": "id,y\n1,1\n"})
    assert not (tmp_path / "cut").exists()
