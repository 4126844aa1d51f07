import shutil

import numpy as np
import pytest
from support.labelled_scans import shape, write_kitti, write_modelnet, write_nyu

from depthcontrast_hub import DepthContrastError
from depthcontrast_hub.io import ReadOptions
from training.evaluation.sources import LabelledSource


def sizes(splits):
    parts = list(vars(splits).values())
    assert len(np.unique(np.concatenate(parts))) == sum(map(len, parts))
    return tuple(map(len, parts))


def test_class_subfolders_are_split_class_by_class(shapes):
    labelled = LabelledSource(shapes).open()
    assert (labelled.task, labelled.class_names) == ("classification", ("plate", "rod"))
    assert sizes(labelled.splits) == (12, 4, 4)
    assert labelled.scan_classes[labelled.splits.test].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_split_folders_are_respected(tmp_path, layout):
    for split, count in (("train", 3), ("val", 1), ("Test", 2)):
        for kind in ("plate", "rod"):
            folder = tmp_path / layout.format(split=split, kind=kind)
            folder.mkdir(parents=True)
            for index in range(count):
                np.save(folder / f"{index}.npy", shape(kind, index))
    labelled = LabelledSource(tmp_path).open()
    assert labelled.class_names == ("plate", "rod")
    assert sizes(labelled.splits) == (6, 2, 4)
    assert all("Test" in labelled.scan_files.path(scan).parts for scan in labelled.splits.test)


def test_label_files_are_read_as_text_or_arrays_and_never_as_scans(corners):
    (corners / "0.labels").unlink()
    np.save(corners / "0.labels.npy", np.array([-100, 1] * 48)[:, None])
    (corners / "1.labels").unlink()
    (corners / "1.labels.txt").write_bytes(b"\xef\xbb\xbf" + b"1\r\n0.0\r\n" * 48)
    labelled = LabelledSource(corners, reader=ReadOptions(unit="cm")).open()
    assert (labelled.task, labelled.class_names) == ("segmentation", ("floor", "wall"))
    assert sum(sizes(labelled.splits)) == 10
    assert [labelled[scan].labels[:2].tolist() for scan in range(3)] == [[-1, 1], [1, 0], [0, 1]]
    assert labelled[0].cloud.unit == "cm"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.labels", None, r"0\.npy has no 0\.labels"),
        ("0.labels", "0\n1\n", "2 labels for a scan of 96 points"),
        ("0.labels", "2\n" * 96, "label 2, but classes.txt names classes 0 to 1"),
        ("0.labels", "0.5\n" * 96, "whole numbers"),
        ("0.labels", "wall\n" * 96, "cannot read"),
        ("0.labels.txt", "0\n" * 96, "several label files"),
        ("classes.txt", None, "classes.txt is missing"),
        ("classes.txt", "wall\nwall", "repeated"),
        ("classes.txt", "wall", "two classes"),
    ],
)
def test_bad_labels_are_refused(corners, name, text, message):
    (corners / name).unlink() if text is None else (corners / name).write_text(text)
    with pytest.raises(DepthContrastError, match=message):
        LabelledSource(corners).open()[0]


def test_what_is_no_labelled_set_is_refused(tmp_path, shapes):
    np.savez(tmp_path / "other.npz", depth=[1], K=[1])
    for data, message in (("missing", "is missing"), ("other.npz", "for nyuv2 it lacks labels")):
        with pytest.raises(DepthContrastError, match=message):
            LabelledSource(tmp_path / data).open()
    with pytest.raises(DepthContrastError, match="has no label"):
        LabelledSource(shapes / "rod").open()
    for path in shapes.glob("*/[2-9].npy"):
        path.unlink()
    with pytest.raises(DepthContrastError, match="too few scans"):
        LabelledSource(shapes).open()


def test_a_copied_folder_keeps_its_fingerprint_and_a_changed_one_does_not(corners, tmp_path):
    copy = shutil.copytree(corners, tmp_path / "copy", copy_function=shutil.copy)
    fingerprint = LabelledSource(corners).open().fingerprint
    assert LabelledSource(copy).open().fingerprint == fingerprint
    (copy / "classes.txt").write_text("wall\nfloor")
    assert LabelledSource(copy).open().fingerprint != fingerprint


def test_draws_are_seeded_nested_and_cover_the_classes(shapes):
    labelled = LabelledSource(shapes).open()
    train = labelled.splits.train
    draws = [labelled.draw(train, 2, seed).tolist() for seed in range(8)]
    assert len(set(map(tuple, draws))) > 1
    for seed, small in enumerate(draws):
        assert labelled.scan_classes[small].tolist() == [0, 1]
        assert set(small) < set(labelled.draw(train, 6, seed))
    assert sizes(labelled.subset(6, seed=0)) == (4, 2, 4)
    assert sizes(labelled.subset(100, seed=0)) == sizes(labelled.splits)


def test_modelnet_is_scaled(tmp_path):
    labelled = LabelledSource(write_modelnet(tmp_path / "any.npz")).open()
    assert (labelled.name, sizes(labelled.splits)) == ("modelnet40", (10, 2, 4))
    np.testing.assert_allclose(labelled[1].cloud.xyz, shape("rod", 1), atol=0.0101)


def test_nyu_is_geometry_only_unless_colour_is_asked_for(tmp_path):
    path = write_nyu(tmp_path / "frames.npz")
    labelled = LabelledSource(path).open()
    cloud, labels = labelled[0]
    assert (cloud.rgb, cloud.up, labelled.class_names) == (None, "-y", ("wall", "box"))
    assert labels[::8].tolist() == [-1, 0, 0, 0, 1, 1]
    assert cloud.xyz[::8, 2].tolist() == [2, 2, 2, 2, 1, 1]
    np.testing.assert_allclose(
        LabelledSource(path, with_colour=True).open()[7].cloud.rgb[0], [1, 0, 0], atol=0.02
    )


def test_s3dis_holds_out_whole_rooms_and_scales_points(tmp_path):
    arrays = {"points": np.arange(90).reshape(30, 3), "colour": np.full((30, 3), 255, np.uint8), "scale": 0.5}
    names = ["unlabelled", "floor", "wall"]
    np.savez(
        tmp_path / "rooms.npz", labels=np.arange(30) % 3, offsets=range(0, 31, 3), class_names=names, **arrays
    )
    labelled = LabelledSource(tmp_path / "rooms.npz", with_colour=True).open()
    assert [split.tolist() for split in vars(labelled.splits).values()] == [
        [0, 3, 4, 5, 7, 9],
        [2, 8],
        [1, 6],
    ]
    cloud, labels = labelled[1]
    assert (cloud.xyz[0].tolist(), cloud.rgb.min(), labels.tolist()) == ([4.5, 5, 5.5], 1, [-1, 0, 1])


def test_kitti_holds_out_whole_sequences(tmp_path):
    path = write_kitti(tmp_path / "sweeps.npz")
    labelled = LabelledSource(path).open()
    assert (labelled.splits.validation.tolist(), labelled.splits.test.tolist()) == ([6, 7], [8, 9, 10])
    cloud, labels = labelled[3]
    np.testing.assert_allclose(cloud.intensity, np.where(labels, 0.95, 0.05), rtol=1e-6)
    np.testing.assert_allclose(cloud.xyz[:, 2], -1.7)
    assert LabelledSource(path, without_intensity=True).open()[3].cloud.intensity is None


@pytest.mark.parametrize(
    ("name", "classes", "training", "test", "points"),
    [
        ("modelnet40", 40, 9843, 2468, 1024),
        ("nyuv2", 40, 795, 654, 19_200),
        ("semantickitti", 19, 16, 6, 124_668),
    ],
)
def test_the_real_benchmarks_have_their_official_sizes(test_data, name, classes, training, test, points):
    labelled = LabelledSource(test_data / "data" / f"{name}.npz").open()
    train, validation, held_out = sizes(labelled.splits)
    assert (len(labelled.class_names), train + validation, held_out) == (classes, training, test)
    assert 0.15 < validation / training <= 0.25
    assert len(labelled[0].cloud) == points
