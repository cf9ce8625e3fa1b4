"""What is meant to line up, or to stay apart."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    TEST,
    TRAIN,
    assert_finds,
    data,
    dummy,
    found,
    image_data,
    loss,
    product,
    table,
)
from tests.support import cli
from tests.support.data import encoded, random_images, write_dataset, write_image_list
from tests.support.layers import layer

TESTED = "test_iter: 0 test_interval: 1"


def dataset(path, count=8, seed=0, first_label=0):
    return write_dataset(path, random_images(count, seed=seed), first_label + np.arange(count) % 3)


def test_joined_sources_that_share_labels(tmp_path):
    staff, guests = dataset(tmp_path / "staff"), dataset(tmp_path / "guests")
    six_classes = product(outputs=6) + loss()
    assert_finds("joined_sources_share_labels data: ...from 0 to 2", data(f"{staff},{guests}") + six_classes)
    assert found(data(f"{staff},{guests}") + CLASSIFIER) == []
    assert found(data(f"{staff},{guests}", "label_offset: [0, 3]") + six_classes) == []
    too_close = data(f"{staff},{guests}", "label_offset: [0, 2]") + six_classes
    assert_finds("joined_sources_share_labels data: ...label_offset", too_close)
    assert found(data(f"{staff},{dataset(tmp_path / 'later', first_label=3)}") + six_classes) == []
    assert found(data(f"{dataset(tmp_path / 'part1')},{dataset(tmp_path / 'part2')}") + six_classes) == []


@pytest.mark.parametrize(
    ("count", "fields", "transform", "expected"),
    [
        (8, "shuffle: true", "mirror: true crop_size: 8", None),
        (12, "shuffle: true", "mirror: true crop_size: 8", "it has 12 samples and that has 8"),
        (8, "", "mirror: true crop_size: 8", "another order"),
        (8, "shuffle: true", "crop_size: 8", "only one of them is mirrored"),
    ],
)
def test_pairs_from_two_sources(count, fields, transform, expected, tmp_path):
    net = data(
        dataset(tmp_path / "in"), "shuffle: true", "transform_param { mirror: true crop_size: 8 }", "x"
    )
    net += data(dataset(tmp_path / "out", count), fields, f"transform_param {{ {transform} }}", "y", "wanted")
    net += layer("Scale", "", "x", "fc") + loss("EuclideanLoss", "fc y")
    if expected:
        assert_finds(f"pairs_out_of_step wanted: layer 'loss' pairs...{expected}", net)
    else:
        assert found(net) == []


def test_labels_from_a_table_of_their_own_and_batches_that_are_only_joined(tmp_path):
    labels = table(tmp_path / "labels.h5", name="labels", label=np.arange(8) % 3)
    shuffled = data(dataset(tmp_path / "a"), "shuffle: true", tops="x")
    assert_finds("pairs_out_of_step labels: ...another order", shuffled + labels + CLASSIFIER)
    net = data(tmp_path / "a", tops="a la", name="a") + data(
        dataset(tmp_path / "b", 12), tops="b lb", name="b"
    )
    net += layer("Concat", "concat_param { axis: 0 }", "a b", "x") + layer(
        "Concat", "concat_param { axis: 0 }", "la lb", "label"
    )
    assert found(net + CLASSIFIER) == []


def test_testing_on_the_training_data(tmp_path):
    def net(tested, more=TEST):
        return data(trained, more=TRAIN) + data(tested, more=more) + CLASSIFIER

    trained, held_out = dataset(tmp_path / "train"), dataset(tmp_path / "test", seed=1)
    assert found(net(held_out), TESTED) == []
    assert_finds("tested_on_training_data data: training reads", net(f"{held_out},{trained}"), TESTED)
    copy = shutil.copytree(trained, tmp_path / "copy")
    assert_finds("tested_on_training_data data: ...a copy", net(copy), TESTED)
    both = data(trained, more="include { phase: TEST stage: 'seen' }") + net(
        held_out, "include { phase: TEST not_stage: 'seen' }"
    )
    assert found(both, f"{TESTED} test_iter: 0 test_state {{ stage: 'seen' }} test_state {{}}") == []
    scaled = net(held_out, f"{TEST} transform_param {{ scale: 0.5 }}")
    assert_finds("prepared_otherwise_in_test data: scale differs", scaled, TESTED)


def test_lists_that_share_images(tmp_path):
    lines = (
        Path(write_image_list(tmp_path, random_images(12), np.arange(12) % 3)).read_text().splitlines(True)
    )
    for name, part in (("train", lines[:8]), ("apart", lines[8:]), ("leaking", lines[6:])):
        (tmp_path / name).write_text("".join(part))
    trained = image_data(tmp_path / "train", more=TRAIN)
    assert found(trained + image_data(tmp_path / "apart", more=TEST) + CLASSIFIER, TESTED) == []
    leaking = trained + image_data(tmp_path / "leaking", more=TEST) + CLASSIFIER
    assert_finds("tested_on_training_data data: ...lists 2 of its images", leaking, TESTED)


def test_folders_of_classes_that_are_numbered_otherwise(tmp_path):
    for seed, (name, classes) in enumerate({"train": "abc", "whole": "abc", "part": "ac"}.items()):
        for folder, pixels in zip(classes, random_images(3, seed=seed), strict=False):
            (tmp_path / name / folder).mkdir(parents=True)
            (tmp_path / name / folder / "0.png").write_bytes(encoded(pixels))
        cli.run("convert_imageset", tmp_path / name, tmp_path / f"{name}_db")
    trained = data(tmp_path / "train_db", more=TRAIN)
    assert found(trained + data(tmp_path / "whole_db", more=TEST) + CLASSIFIER, TESTED) == []
    net = trained + data(tmp_path / "part_db", more=TEST) + CLASSIFIER
    assert_finds("classes_numbered_otherwise data: the folder 'c' has label 1, but 2", net, TESTED)


def test_nets_that_differ():
    tested = "test_iter: 1 test_interval: 1"
    staged = dummy() + layer("TanH", "include { stage: 'fine' }", "x", "x") + CLASSIFIER
    assert_finds(
        "stage_missing_in_test TanH: ...test_state", staged, f"{tested} train_state {{ stage: 'fine' }}"
    )
    assert found(staged, f"{tested} train_state {{ stage: 'fine' }} test_state {{ stage: 'fine' }}") == []
    renamed = product(more=TRAIN) + product(more=TEST).replace('name: "fc"', 'name: "fc_"')
    assert_finds("untrained_in_test fc_: ...Did you mean 'fc'?", dummy() + renamed + loss(), tested)


def test_names_that_join_or_part_weights():
    twice = product("hidden").replace('name: "hidden"', 'name: "fc"') + product(bottom="hidden")
    assert_finds("names_that_clash fc", dummy() + twice + loss())

    def siamese(bias):
        left = product("left", more="param { name: 'w' } param { name: 'fc_bias' }")
        right = product("right", more=f"param {{ name: 'w' }} param {{ name: '{bias}' }}")
        return dummy() + left + right + loss("ContrastiveLoss", "left right label")

    assert found(siamese("fc_bias")) == []
    assert_finds("weights_shared_with_nothing right: ...Did you mean 'fc_bias'?", siamese("fc_bais"))


def test_a_label_that_only_the_loss_ignores():
    net = dummy() + product() + loss(fields="loss_param { ignore_label: 0 }")
    assert_finds("ignored_by_one_reader Accuracy", net + layer("Accuracy", "", "fc label", "accuracy"))
    assert found(net + layer("Accuracy", "accuracy_param { ignore_label: 0 }", "fc label", "accuracy")) == []
