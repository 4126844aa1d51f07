import numpy as np
import pytest
from PIL import Image
from support.encoders import calibrated, depth_image, room

from depthcontrast_hub import PointCloud, load_features, read_point_cloud
from depthcontrast_hub.cli import main
from depthcontrast_hub.io import write_ply
from depthcontrast_hub.visualization import pca_colours, render, similarity

RED, GREEN = (255, 0, 0), (0, 255, 0)


@pytest.fixture
def visualize(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ["--model", model_folder("pointnet2_1x"), "--size", "200"]
    return lambda *arguments: main(["visualize", *map(str, arguments), *model])


def places(picture, channel):
    """The rows and columns that show pure red (0) or green (1)."""
    pixels = np.asarray(picture).astype(int)
    return np.nonzero(2 * pixels[..., channel] - pixels.sum(2) > 100)


def test_the_demo_writes_features_and_a_picture_and_says_where(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["demo"])
    printed, folder = capsys.readouterr().out, tmp_path / "depthcontrast_demo"
    assert all(str(path) in printed for path in folder.iterdir())
    assert load_features(folder / "room.npz")["features"].std() > 0
    assert len(Image.open(folder / "room_pca.png").getcolors(1 << 24)) > 1000


def test_visualize_writes_pictures_and_clouds_in_the_files_own_coordinates(visualize, tmp_path):
    xyz = room(800) + np.array([5e5, 5e6, 0])
    write_ply("room.ply", xyz)
    visualize("room.ply", "--point", *xyz[7], "--output", "out")
    for kind in ("pca", "similarity"):
        assert max(Image.open(f"out/room_{kind}.png").size) == 200
        coloured = read_point_cloud(f"out/room_{kind}.ply")
        np.testing.assert_array_equal(coloured.xyz, xyz)
    assert coloured.rgb[7, 0] > 0.9 > coloured.rgb[:, 0].mean()


def test_visualize_draws_a_depth_image_as_an_image_and_keeps_its_input(visualize):
    depth, intrinsics = depth_image(24, 32)
    depth[:6] = 0
    Image.fromarray(depth).save("depth.png")
    camera = ["--intrinsics", *intrinsics, "--depth-scale", 1000]
    visualize("depth.png", *camera, "--pixel", 5, 20, "--output", "shown.png")
    pixels = np.asarray(Image.open("shown_similarity.png"))
    assert pixels.shape == (150, 200, 3) and (pixels[:30] == 255).all() and (pixels[50:] < 255).any()
    for options, message in (
        (["--output", "depth.png"], "overwrite"),
        (["--pixel", 5, 2], "no depth"),
        (["--pixel", 32, 20], "no depth"),
        (["--point", "nan", 0, 0], "finite"),
    ):
        with pytest.raises(SystemExit, match=message):
            visualize("depth.png", *camera, *options)


def test_visualize_draws_the_surface_of_a_mesh(visualize, tmp_path):
    (tmp_path / "part.obj").write_text("v 0 0 0\nv 900 0 0\nv 0 900 0\nf 1 2 3\n")
    visualize("part.obj", "--fit-unit-sphere", "--output", ".")
    np.testing.assert_allclose(read_point_cloud("part_pca.ply").xyz.mean(0), (300, 300, 0), atol=10)
    assert (np.asarray(Image.open("part_pca.png")) < 255).mean() > 0.3


@pytest.mark.parametrize("count", [1, 2, 5])
def test_tiny_clouds_can_be_drawn(count):
    cloud = PointCloud(room(count))
    picture = render(cloud, pca_colours(calibrated("pointnet2_1x").extract_features(cloud)), size=64)
    assert (np.asarray(picture) < 255).any()


def test_a_ceiling_is_cut_away_and_up_is_up():
    inside = room(20_000)
    ceiling = np.random.default_rng(0).random((20_000, 3)) * (4, 3, 0) + (0, 0, 2.5)
    xyz = np.concatenate([inside, ceiling])
    cloud = PointCloud(xyz[:, [0, 2, 1]] * (1, 1, -1), up="y")
    colours = np.zeros((40_000, 3), np.uint8)
    colours[20_000:], colours[xyz[:, 2] < 0.02] = RED, GREEN
    cut, whole = (render(cloud, colours, size=200, cut_ceiling=cut) for cut in (True, False))
    assert len(places(cut, 0)[0]) == 0 and len(places(cut, 1)[0]) > 5000
    assert places(whole, 0)[0].mean() < places(whole, 1)[0].mean()


def test_similarity_is_highest_at_the_chosen_point():
    cosines = similarity(calibrated("pointnet2_1x").extract_features(room(300)), 12)
    assert cosines.argmax() == 12 and cosines[12] == pytest.approx(1, abs=1e-4) and cosines.min() < 0
