"""`classify_images` as it is used, on tiny random networks."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import timm
import torch
import transformers
from PIL import ExifTags, Image
from tiny_classifiers import COLOURS, class_folders, table, tiny_vision

import trainkit
from trainkit.errors import InputError
from trainkit.tasks.classify import image_corpus
from trainkit.tasks.classify.folders import split_folders
from trainkit.tasks.classify.images import LabelledImages

from helpers import cli, refused, result


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return tiny_vision(tmp_path_factory.mktemp("network"))


@pytest.fixture
def command(network):
    short = "trainer.max_steps=2", "trainer.validate_every=2", "trainer.device=cpu", "trainer.precision=fp32"
    return "train", "+recipe=classify_images", f"model.name={network}", *short, "hydra.run.dir=run"


def fitted(network, train, **settings):
    data = LabelledImages(str(network), train=Path(train), **settings)
    data.fit()
    return data


def test_a_messy_folder_of_splits(command):
    train = class_folders("photos/Train", 6)
    class_folders("photos/val", 2, seed=1)
    class_folders("photos/test", 2, seed=2)
    for path in Path("photos/val/blue").iterdir():  # Its absence would shift the others' ids.
        path.unlink()
    for name in (".DS_Store", "red/._0.png", "red/notes.txt", "red/clip.MOV", ".trash/a.png", "red/IMG.HEIC"):
        (train / name).parent.mkdir(exist_ok=True)
        (train / name).write_text("no image")
    (train / "red/2024/May").mkdir(parents=True)
    (train / "red/0.png").rename(train / "red/2024/May/0.PNG")
    (train / "red/again").symlink_to(train.absolute())
    (train / "yellow").mkdir()
    (train / "green/cut.png").write_bytes((train / "green/0.png").read_bytes()[:3000])

    done = cli(*command, "data.train=photos")
    screen = done.out + done.err
    assert "of 3: blue, green, red" in screen and "18 train, 4 valid, 6 test" in screen
    assert "2 of 20 train images cannot be read" in screen and "hold no images: yellow" in screen
    assert "cut.png: image file is truncated" in screen and "IMG.HEIC" in screen
    assert result("run")["valid"]["accuracy"] == result("run")["test"]["accuracy"] == 1

    assert cli("predict", "run", "--input", "photos/test").out.split() == sorted(2 * list(COLOURS))
    table("photos/new.csv", "id image", [(1, "test\\red\\1.png"), (2, ""), (3, "test/blue/0")])
    assert cli("predict", "run", "--input", "photos/new.csv").out == "red\n\nblue\n"
    assert "cut.png" in refused("predict", "run", "--input", train / "green/cut.png")


@pytest.mark.parametrize(("kind", "extra"), [("dinov2", "model.lora_rank=2"), ("timm", "model.frozen=0")])
def test_an_export_gives_the_same_scores_in_other_libraries(command, kind, extra):
    settings = "trainer.validate_first=false", "optimizer.lr=0.003", "data.size=42", extra
    cli(
        *command,
        f"model.name={tiny_vision(kind, kind)}",
        f"data.train={class_folders('photos', 6)}",
        *settings,
    )
    cli("export", "run", "export")
    paths = [str(path) for path in class_folders("new", 1, seed=1).rglob("*.png")]
    records = trainkit.load("run").predict(paths)
    assert trainkit.load("export").predict(paths) == records
    pipeline = transformers.pipeline("image-classification", "export", device="cpu")
    assert pipeline.image_processor(Image.open(paths[0]), return_tensors="pt").pixel_values.shape[-1] == 42
    for record, theirs in zip(records, pipeline(paths), strict=True):
        assert {each["label"]: each["score"] for each in theirs} == pytest.approx(record["scores"], abs=1e-4)
    if kind == "timm":
        model = timm.create_model("local-dir:export", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        scores = model(transform(Image.open(paths[0]))[None]).softmax(1)[0].tolist()
        named = dict(zip(model.pretrained_cfg["label_names"], scores, strict=True))
        assert named == pytest.approx(records[0]["scores"], abs=1e-4)


def test_a_phones_heic_photo_is_seen_as_its_png(network):
    data = fitted(network, class_folders("photos", 2))
    upright = Image.new("RGB", (64, 96), "red")
    upright.paste("blue", (0, 0, 64, 48))
    upright.save("photo.png")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save("IMG_1.HEIC", exif=turned.tobytes(), quality=-1, chroma=444)
    png, heic = (example.content.astype(int) for example in data.encode(["photo.png", "IMG_1.HEIC"]))
    assert abs(png - heic).max() <= 3


def test_random_crops_and_flips_resume_exactly(network):
    done = cli(
        "check", "+recipe=classify_images", f"model.name={network}", "data.flip=true", "trainer.device=cpu"
    )
    assert "exact: 3 steps after a resume" in done.out


def test_a_table_of_paths_with_several_labels(network, caplog):
    root = class_folders("set/pictures", 4)
    rows = [(path.relative_to(root), f"{path.parent.name}|noise") for path in root.rglob("*.png")]
    rows += [("gone.png", "red"), ("red/0.png", "red")]
    data = fitted(network, table("set/labels.csv", "file label", rows), image="file", folder="pictures")
    assert (data.labels.kind, data.labels.names) == ("multi", ["blue", "green", "noise", "red"])
    assert len(data.split("train")) + len(data.split("valid")) == 13
    assert "gone.png: no such file" in caplog.text


def test_a_table_that_holds_the_files_equals_their_folders(network):
    paths = sorted(class_folders("photos", 2).rglob("*.png"))
    rows = [
        {"image": {"bytes": path.read_bytes(), "path": None}, "label": path.parent.name} for path in paths
    ]
    pq.write_table(pa.Table.from_pylist(rows), "photos.parquet")
    forms = [fitted(network, name, zoom=0) for name in ("photos", "photos/*/*", "photos.parquet")]
    first, *others = (data.collate(list(data.split("train"))) for data in forms)
    for batch in others:
        torch.testing.assert_close((batch.inputs, batch.targets), (first.inputs, first.targets))
    unpacked = forms[-1].read_inputs(Path("photos.parquet"))
    assert [Path(name).read_bytes() for name in unpacked] == [path.read_bytes() for path in paths]


def test_an_image_is_decoded_once_until_it_changes(network, monkeypatch):
    fitted(network, class_folders("photos", 2))
    read, real = [], image_corpus.read_picture
    monkeypatch.setattr(image_corpus, "read_picture", lambda path: read.append(path) or real(path))
    data = fitted(network, "photos")
    train = data.split("train")
    assert not read and not torch.equal(*(data.collate([train[0]]).inputs["pixel_values"] for _ in "ab"))
    Image.new("RGB", (9, 9)).save("photos/red/0.png")
    fitted(network, "photos")
    assert Path("photos/red/0.png") in read


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ("train/a train/b", {}),  # which is only a wrapper
        ("set/seg_train/seg_train/a set/seg_test/seg_test/a set/seg_pred/all", {"train", "test"}),
        ("train/a validation/a test", {"train", "valid"}),
        ("bus train tram", {}),
        ("bus/old train/old", {}),
    ],
)
def test_split_folders_are_told_from_classes(files, splits):
    for name in files.split():
        Path(name).mkdir(parents=True)
        Path(name, "0.jpg").touch()
    assert set(split_folders(Path())) == set(splits)


def test_what_cannot_work_is_refused_with_advice(command, network):
    assert "+recipe=classify_text" in refused(
        *command, f"data.train={table('a.csv', 'text label', [(1, 2)])}"
    )
    photos = class_folders("photos", 2)
    assert "a folder for each class" in refused(*command, f"data.train={photos}/red")
    assert "timm/resnet18.a1_in1k" in refused(*command, "model.name=resnet18")
    assert "data.size=56" in refused(*command, f"model.name={tiny_vision('vit', 'vit')}", "data.size=56")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"architecture": "local-dir:."}, "unknown to timm"),
        ({"model_args": {"checkpoint_path": "a"}}, "would open other files"),
        ({"architecture": "deit_tiny_distilled_patch16_224", "model_args": {"depth": 1}}, "one linear layer"),
    ],
)
def test_an_unsafe_or_unsuitable_timm_model_is_refused(change, reason):
    path = tiny_vision("timm", "timm") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=reason):
        fitted(path.parent, class_folders("photos", 2))
