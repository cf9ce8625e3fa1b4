import numpy as np
import pytest

import caffepy
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError
from tests.support.data import random_images, write_dataset


@pytest.fixture
def joined(tmp_path):
    """Two sources, of which the first has two shards."""
    for name, labels in [("a0", [0, 1]), ("a1", [2, -1]), ("b", [0, 1])]:
        write_dataset(tmp_path / name, random_images(2), np.array(labels))
    return f"{tmp_path}/a{{0..1}},{tmp_path}/b"


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [([5], [5, 6, 7, -1, 5, 6]), ([1, 2**24 + 1], [1, 2, 3, -1, 2**24 + 1, 2**24 + 2])],
)
def test_every_way_to_a_label_adds_the_offset(joined, offsets, expected):
    dataset = Dataset.open(joined, label_offsets=offsets)
    assert [sample.label for sample in dataset.first_samples(2)] == expected[:2]
    assert [dataset.read(index).label for index in range(6)] == expected
    assert dataset.labels().tolist() == dataset.labels_at(np.arange(6)) == expected


def test_a_cache_does_not_keep_the_labels_of_other_offsets(joined, tmp_path):
    for offset in (0, 3):
        (tmp_path / "net").write_text(
            f"""layer {{ name: "data" type: "Data" top: "data" top: "label" data_param {{
              source: "{joined}" batch_size: 6 label_offset: [0, {offset}] cache {{ name: "ids" }} }} }}"""
        )
        labels = caffepy.Net(str(tmp_path / "net"), caffepy.TEST).forward()["label"]
        assert labels.tolist() == [0, 1, 2, -1, offset, offset + 1]


def test_refusals(joined):
    with pytest.raises(UserError, match="3 label_offset for 2 source"):
        Dataset.open(joined, label_offsets=[0, 1, 2])
    with pytest.raises(UserError, match="takes a label past"):
        Dataset.open(joined, label_offsets=[2**31 - 1]).read(1)
