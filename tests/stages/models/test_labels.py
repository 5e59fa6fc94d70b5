"""Label files as people have them."""

import pytest

import headrace
from headrace import UsageError
from tests.stages.models.networks import colour_classifier


@pytest.mark.parametrize(
    "content",
    [
        "red\ngrün\nsky blue",
        "\ufeffred\r\ngrün\r\nsky blue\r\n",
        "red\rgrün\rsky blue\r",
        "red \n\tgrün\nsky blue\n\n  \n\n",
        "\nred\n\ngrün\nsky blue",
        "red\r\r\ngrün\r\r\nsky blue\r\r\n",
        "red\ngrün\nsky blue\n\nThese are the colours\nof the screen.",
        "0 red\n1  grün\n2\tsky blue",
        "0: red\n1: grün\n\n2,sky blue",
        "1 red\n2 grün\n3 sky blue",
        "1. red\n2. grün\n3. sky blue",
        "1 red\n2 grün\n5 sky blue",
        "2: sky blue\n0: red\n1: grün",
        '# colours\nid,name\n0,red\n1,grün\n2,"sky blue"',
        "My colours\n\nID;Label;\n0.0;red;\n;;\n1.0;grün;\n2.0;sky blue;",
        "name;id\nred;0\ngrün;1\nsky blue;2",
        'id,name,colour\n0,red,"255,0,0"\n1,grün,\n\n2,"sky blue"',
        "Colour;Class name;Class ID\n#f00;red;1\n#0f0;grün;2\n;;\n#00f;sky blue;3",
        "{0: 'red',\n 1: 'grün',\n 2: \"sky blue\"}",
        "['red', 'grün', 'sky blue']",
    ],
)
def test_label_files_as_people_save_them(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content.encode())
    model = headrace.load(colour_classifier(), "imagenet", labels=tmp_path / "labels.txt")
    assert model.labels == ("red", "grün", "sky blue")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"red\n\ngreen\nblue\npink", "Line 2 of .* is blank"),
        (b"0 red\n5 green", "numbers that skip some values"),
        (b"0 red\n2 blue\n1 green", "numbers that are out of order"),
        (b"id,name,label\n0,red,r\n1,green,g\n2,blue,b", "has the columns"),
        (b"\n\n", "holds no labels"),
        ("red\ngreen\nblue".encode("utf-16"), "not UTF-8"),
        ("red\ngreen\nblue".encode("utf-16-le"), "not a text file"),
        (b"name\nred\ngreen\nblue\n", "3 classes, and there are 4 labels.*heading"),
    ],
)
def test_an_ambiguous_label_file_is_refused(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        headrace.load(colour_classifier(), "imagenet", labels=tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("red\n\nblue", ("red", "1", "blue")),
        ("0 red\n2 blue", ("red", "1", "blue")),
        ("0 car\n1 bus\n2 car", ("car", "bus", "car")),
        ("0  ???\n1  ???\n2  cat", ("???", "???", "cat")),
        ("1 red\n2 blue", ("0", "red", "blue")),
        ("1 red\n3 blue", ("red", "1", "blue")),
        ("1 star\n2 stars\n3 stars", ("1 star", "2 stars", "3 stars")),
        ("1 cent\n2 euro\n50 pence", ("1 cent", "2 euro", "50 pence")),
        ("other\n1 euro\n2 pounds", ("other", "1 euro", "2 pounds")),
        ("class 0\nclass 1\nclass 2", ("class 0", "class 1", "class 2")),
        ("[blank]\na\n[space]", ("[blank]", "a", "[space]")),
        ("0 stop\n30 slow\n50 fast", ("0 stop", "30 slow", "50 fast")),
        ("0 fingers\n1 finger\n2 fingers", ("0 fingers", "1 finger", "2 fingers")),
    ],
)
def test_the_count_of_classes_settles_what_a_label_file_means(tmp_path, content, labels):
    (tmp_path / "labels.txt").write_text(content)
    settings = {"labels": tmp_path / "labels.txt", "classes": iter([labels[2]])}
    assert headrace.load(colour_classifier(), "imagenet", **settings).labels == labels


def test_label_files_that_no_count_can_settle_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("red\n\nblue")
    with pytest.raises(UsageError, match=r"Line 2 of .* is blank"):
        headrace.load(colour_classifier(), head=print, labels=tmp_path / "labels.txt")
    with pytest.raises(UsageError, match="no class 'rad'"):
        headrace.load(colour_classifier(), "imagenet", labels=tmp_path / "labels.txt", classes="rad")
    (tmp_path / "labels.txt").write_text("1 red\n2 blue")
    with pytest.raises(UsageError, match=r"count from 1 to 2.*whether 'red' is class 0 or class 1"):
        headrace.load(colour_classifier(), head=print, labels=tmp_path / "labels.txt")


def labels_in(path, content):
    path.write_text(content, encoding="utf-8")
    return headrace.load(colour_classifier(), "imagenet", labels=path).labels


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.json", '\ufeff[\r\n\t"no", 7, "gr\\u00fcn"]'),
        ("map.JSON", '{"2": "grün", "0": "no", "1": "7"}'),
        ("from_one.json", '{"1": "no", "2": "7", "3": "grün"}'),
        ("class_to_idx.json", '{"7": 1, "grün": 2, "no": 0}'),
        ("keras.json", '{"0": ["n01", "no"], "1": ["n02", "7"], "2": ["n03", "grün"]}'),
        ("config.json", '{"d_model": 8, "id2label": {"0": "no", "1": "7", "2": "grün"}}'),
        (
            "coco.json",
            '{"categories": [{"id": 1, "name": "no"}, {"id": 2, "name": "7"}, {"id": 9, "name": "grün"}]}',
        ),
        ("data.yaml", "path: ../set\nnames:\n  0: no # a sign\n  1: 7\n  2: grün\ndownload: |\n  import os"),
        ("roboflow.yaml", "nc: 3\nnames: [no, '7', grün]"),
        ("infer_cfg.yml", "arch: DETR\nlabel_list:\n- no\n- 7\n- grün"),
        (
            "map.pbtxt",
            "item {\n name: '/m/1'\n id: 1\n display_name: 'no'\n keypoints { id: 9 }\n}\n"
            'item { id: 2 name: "7" }\nitem: { name: "grün", id: 3 }',
        ),
    ],
)
def test_structured_label_files(tmp_path, name, content):
    assert labels_in(tmp_path / name, content) == ("no", "7", "grün")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '["red", "green",', "not valid JSON.*line 1"),
        ("a.json", "[" * 10**5, "not valid JSON"),
        ("a.yaml", "names: [red, green", "not valid YAML"),
        ("a.yaml", "train: images\nnc: 3", "Cannot find class names.*names, id2label"),
        ("a.yaml", "#" * 2**21, "over 1048576 characters"),
        ("a.json", '["red", null, "blue"]', "Cannot find class names"),
        ("a.json", '{"0": "red", "99999999999": "blue"}', "Cannot find class names"),
        ("a.json", '{"red": 0, "green": 0, "blue": 1}', "names class 0 both 'red' and 'green'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_structured_file_without_usable_names_is_refused(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        labels_in(tmp_path / name, content)


def test_labels_may_be_a_dict_by_class_id():
    model = headrace.load(colour_classifier(), "imagenet", labels={2: "blue", 0: "red"})
    assert model.labels == ("red", "1", "blue")
