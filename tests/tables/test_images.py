"""Class folders of images."""

import io
import json

import pytest
import tensorflow as tf
from PIL import Image

import tfr_beam
from tests.support.data import RETRIED, protobuf_row, put, tf_read_all
from tests.support.tables import expected
from tests.tables.test_input_formats import COCO
from tfr_beam.tables.class_folders import find_classes


def image(form="PNG", width=3):
    Image.new("RGB", (width, 2)).save(buffer := io.BytesIO(), form)
    return buffer.getvalue()


def make(folder, *names):
    for name in names:
        put(folder / name, image())
    return folder


def labels(rows):
    return [
        (features["image/class/text"][0].decode(), *features["image/class/label"]) for features, _ in rows
    ]


@pytest.mark.parametrize("flags", [(), RETRIED])
def test_every_feature(tmp_path, convert, small_parts, flags):
    files = {f"cat/{n:02d}.png": ("png", 1 + n) for n in range(70)}
    files |= {"dog/a.JPG": ("jpeg", 5), "dog/deeper/named.jpg": ("gif", 4)}
    for name, (form, width) in files.items():
        put(tmp_path / "in" / name, image(form, width))
    for name in ("LICENSE.txt", "cat/.DS_Store", "dog/Thumbs.db"):
        put(tmp_path / "in" / name, "other")
    result = convert(tmp_path / "in", *flags)
    assert result.rows() == expected(
        *(
            {
                "image/encoded": image(form, width),
                "image/format": form,
                "image/height": 2,
                "image/width": width,
                "image/filename": name[4:],
                "image/class/text": name[:3],
                "image/class/label": int(name[:3] == "dog"),
            }
            for name, (form, width) in files.items()
        )
    )
    assert all(its in result.said for its in ("0 'cat', 1 'dog'", "LICENSE.txt", "'.DS_Store', 'Thumbs.db'"))
    assert tf.io.decode_image(result.rows()[70][0]["image/encoded"][0]).shape == (2, 5, 3)


def test_classes_are_numbered_once_over_all_splits(tmp_path, convert):
    folder = make(
        tmp_path / "in", "train/b/1.png", "train/c/1.png", "val/a/1.png", "val/c/1.png", "test/1.png"
    )
    result = convert(folder)
    assert labels(result.rows("train")) == [("b", 1), ("c", 2)] and labels(result.rows("val")) == [
        ("a", 0),
        ("c", 2),
    ]
    assert "image/class/label" not in result.rows("test")[0][0] and "got no class" in result.said
    assert labels(convert(folder, "--input_split=train").rows()) == [("b", 1), ("c", 2)]
    assert "--classes" in convert(folder / "train", status=2).said
    classes = put(tmp_path / "classes", "\ufeffc\r\nunused\r\nb\r\n")
    assert labels(convert(folder / "train", "--classes", classes).rows()) == [("b", 2), ("c", 0)]
    assert "does not list the classes 'a'" in convert(folder, "--classes", classes, status=1).said


def test_a_file_that_is_no_image(tmp_path, convert):
    folder = make(tmp_path / "in", "cat/a.png", "cat/z.png")
    bad = [
        put(folder / "cat" / name, data)
        for name, data in (("b.png", image()[:20]), ("c.jpg", b""), ("d.txt", "a"))
    ]
    assert f"{bad[0]}: it is not an image" in convert(folder, status=1).said
    result = convert(folder, "--select", '"image/filename" AS name', salvage=True)
    assert result.rows() == expected({"name": "a.png"}, {"name": "z.png"})
    assert [its["file"] for its in result.letters] == list(map(str, bad))


@pytest.mark.parametrize(
    "names", [("pets/cat/1.png", "pets/dog/1.png"), ("train/a/1.png", "train/b/1.png", "val/other/1.png")]
)
def test_a_folder_that_only_wraps_is_no_class(tmp_path, convert, names):
    assert "would be a class, but the only one there" in convert(make(tmp_path / "in", *names), status=2).said


def find_image_classes(directory, classes_file=None):
    return find_classes([str(directory)], None, classes_file, None)


def test_to_tfrecord_integer_class_directories_keep_their_numbers(tmp_path, convert):
    result = convert(make(tmp_path / "in", *(f"{label}/a.png" for label in range(12))))
    assert dict(labels(result.rows())) == {str(label): label for label in range(12)}
    assert "9 '9', 10 '10'" in result.said


@pytest.mark.parametrize(
    "expected_labels",
    [{"1": 1, "5": 5, "102": 102}, {"00000": 0, "00042": 42}, {"10": 0, "2": 1, "x": 2}, {"-1": 0, "1": 1}],
    ids=str,
)
def test_find_classes_only_non_negative_integers_keep_their_numbers(tmp_path, expected_labels):
    directory = make(tmp_path / "in", *(f"{name}/a.png" for name in expected_labels))
    assert find_image_classes(directory).labels == expected_labels


def test_find_classes_two_spellings_of_one_integer_are_refused(tmp_path):
    make(tmp_path, "train/0/a.png", "train/1/a.png", "test/0/a.png", "test/01/a.png")
    with pytest.raises(tfr_beam.UsageError, match="'01' and '1' would both get the label 1"):
        find_image_classes(tmp_path)


def test_find_classes_one_split_with_integer_classes_needs_no_classes_file(tmp_path):
    make(tmp_path, "train/0/a.png", "train/1/a.png", "train/2/a.png", "test/0/a.png", "test/2/a.png")
    assert find_image_classes(tmp_path / "test").labels == {"0": 0, "2": 2}


def test_to_tfrecord_wrapper_directories_get_no_class(tmp_path, convert):
    names = "train/n01/a.png", "train/n02/a.png", "val/images/a.png", "test/images/more/a.png"
    result = convert(directory := make(tmp_path / "in", *names))
    assert labels(result.rows("train")) == [("n01", 0), ("n02", 1)]
    for split in ("val", "test"):
        [(features, _)] = result.rows(split)
        assert not features.keys() & {"image/class/label", "image/class/text"}
    assert find_image_classes(directory / "train").labels == {"n01": 0, "n02": 1}


def test_find_classes_wrapper_name_that_is_a_class_keeps_its_label(tmp_path):
    directory = make(tmp_path / "in", "train/cat/a.png", "train/unknown/a.png", "test/unknown/a.png")
    assert list(find_image_classes(directory).classes.values()) == ["unknown", "cat", "unknown"]
    classes_file = str(put(tmp_path / "classes.txt", "cat\nunknown\n"))
    assert list(find_image_classes(directory / "test", classes_file).classes.values()) == ["unknown"]


@pytest.mark.parametrize(
    "names",
    [
        ("train/a/1.png", "train/b/1.png", "val/other/1.png", "test/other/1.png"),
        ("train/images/a/1.png", "train/images/b/1.png", "val/images/a/1.png"),
    ],
)
def test_find_classes_ambiguous_wrapper_in_several_splits_is_refused(tmp_path, names):
    with pytest.raises(tfr_beam.UsageError, match="would be a class, but the only one there"):
        find_image_classes(make(tmp_path, *names))


def test_to_tfrecord_class_absent_from_train_is_named(tmp_path, convert):
    directory = make(tmp_path / "in", "train/a/1.png", "train/b/1.png", "val/a/1.png", "val/c/1.png")
    assert "Classes that 'train' lacks: 'c'" in convert(directory).said


@pytest.mark.parametrize(
    ("images", "annotations", "layout"),
    [
        ("JPEGImages", "Annotations/a.xml", "Pascal VOC"),
        ("VOCdevkit/VOC2012/JPEGImages", "VOCdevkit/VOC2012/Annotations/a.xml", "Pascal VOC"),
        ("train2017", "annotations/instances_train2017.json", "COCO"),
        ("images/train2017", "annotations/instances_train2017.json", "COCO"),
        ("images", "instances.json", "COCO"),
        ("train", "train/_annotations.coco.json", "COCO"),
        ("train/images", "train/labels/a.txt", "YOLO"),
        ("images", "masks/a.png", "segmentation"),
    ],
)
def test_to_tfrecord_annotated_images_are_refused_by_layout_name(
    tmp_path, convert, images, annotations, layout
):
    directory = make(tmp_path / "in", f"{images}/a.png")
    put(directory / annotations, json.dumps(COCO))
    for salvage in (False, True):
        error = convert(directory, salvage=salvage, status=2).said
        assert layout in error
        assert "--dead_letter" not in error
    assert list(find_image_classes(directory / images).classes.values()) == [None]


@pytest.mark.parametrize("salvage", [False, True])
def test_to_tfrecord_directory_without_images_is_refused_without_dead_letter_advice(
    tmp_path, convert, salvage
):
    directory = make(tmp_path / "in", "cat/a.png", "dog/no_suffix")
    put(directory / "docs/notes.txt", "text")
    error = convert(directory, salvage=salvage, status=1).said
    assert "docs is not a class directory" in error
    assert "--dead_letter" not in error


def test_output_inside_the_input_is_refused(tmp_path, cli):
    folder = make(tmp_path / "in", "cat/a.png")
    assert "inside the input" in cli("to-tfrecord", folder, "--output", f"{folder}/out/", status=2).err


def test_in_a_bucket(tmp_path, cli, gcs):
    for name in ("train/b/1.png", "train/a/x/1.png", "test/b/1.png"):
        gcs.put(f"in/{name}", image())
    cli("to-tfrecord", gcs / "in/", "--output", gcs / "out/")
    rows = map(protobuf_row, tf_read_all(gcs.download("out/", tmp_path) / "train"))
    assert labels(rows) == [("a", 0), ("b", 1)]


@pytest.mark.parametrize(
    "paths",
    [
        "test_tube/a.png",
        "test_tube/a.png train_station/a.png",
        "cat/a.png test_tube/a.png train_station/a.png",
        "cat/a.png test_tube/a.png test_tube/more/a.png",
        "bullet_train/a.png steam_train/a.png",
    ],
)
def test_find_classes_class_names_that_contain_split_words_get_labels(tmp_path, paths):
    result = find_image_classes(make(tmp_path / "in", *paths.split()))
    assert not result.splits
    assert list(result.labels) == sorted({path.split("/")[0] for path in paths.split()})


@pytest.mark.parametrize(
    ("directories", "class_names"),
    [
        ("train/cat", ["cat"]),
        ("train_v2/cat test_final/cat", ["cat"]),
        ("train/cat train/dog test/test_stg1", ["cat", "dog"]),
        ("train_images test_images", []),
        ("seg_train seg_test", []),
        ("train test_public", []),
        ("training_set test1", []),
    ],
)
def test_find_classes_split_directories_stay_splits(tmp_path, directories, class_names):
    result = find_image_classes(make(tmp_path / "in", *(f"{name}/a.png" for name in directories.split())))
    assert result.splits.keys() == {name.split("/")[0] for name in directories.split()}
    assert list(result.labels) == class_names
