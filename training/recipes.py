"""Named pretraining recipes. Every field can be overridden from the command line."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .augmentation import Augmentation
from .loop import RunOptions
from .schedule import Schedule
from .settings import Format, Loss, Recipe
from .simulator import Simulator


def _joint(recipe: Recipe) -> Recipe:
    halves = replace(recipe.loss, point_point=0.5, voxel_voxel=0.5, point_voxel=0.5, voxel_point=0.5)
    return replace(recipe, formats="joint", loss=halves)


def paper_point(width: int = 1) -> Recipe:
    voxel_views = Augmentation(
        tilt=math.pi / 64,
        second_pose=True,
        shift=2.5,
        elastic=True,
        channel_shift=0.1,
        channel_noise=0.05,
        voxel_dropout=0.2,
    )
    return Recipe(
        formats="point",
        point=Format(f"pointnet2_{width}x", Augmentation()),
        voxel=Format("sparse_unet", voxel_views),
        loss=Loss(),
        schedule=Schedule(steps=0, batch_size=1024, optimizer="sgd", learning_rate=0.12, weight_decay=1e-4),
        epochs=1000,
    )


def paper_voxel() -> Recipe:
    return replace(paper_point(), formats="voxel")


def paper_joint() -> Recipe:
    return _joint(paper_point())


def paper_lidar() -> Recipe:
    views = Augmentation(
        points=16_384,
        distinct_points=(),
        far_first=True,
        point_range=(0, -75, -3, 75, 75, 3),
        full_height=True,
        flip="y",
        turn=math.pi / 4,
        any_axis=False,
        scale=0.05,
    )
    indoor = paper_joint()
    return replace(
        indoor,
        point=Format("pointnet2_msg", views),
        voxel=Format("lidar_unet", replace(views, points=100_000)),
        loss=replace(indoor.loss, queue=65_536),
        scan_points=200_000,
    )


def sim_point() -> Recipe:
    """Small views and a point-level loss, which learn from simulated rooms within a CPU's reach."""
    views = Augmentation(
        points=2048,
        distinct_points=(),
        cuboid=0.6,
        cuboid_points=2048,
        flip="x",
        turn=0.5,
        any_axis=False,
        tilt=0.2,
        jitter=0.008,
    )
    voxel_views = replace(views, points=6144, shift=1.0, channel_shift=0.1, channel_noise=0.03)
    return Recipe(
        formats="point",
        point=Format("pointnet2_1x", views, (512, 256, 128, 64), (16, 16, 16, 16), ("sa2", "fp2", "sa4")),
        voxel=Format("sparse_unet_small", voxel_views, point_stages=("enc2", "dec0", "enc4")),
        loss=Loss(
            queue=4096,
            momentum=0.99,
            scan_level=0.5,
            point_level=1.0,
            point_temperature=0.07,
            radii=(0.15, 0.15, 0.3),
        ),
        schedule=Schedule(
            steps=4500,
            batch_size=16,
            optimizer="muon",
            learning_rate=3e-3,
            warmup_steps=50,
            weight_decay=0.1,
            precision="bf16",
        ),
        channel_dropout=0.6,
        simulator=Simulator(rays=6144, objects=0.25),
        calibration_scans=64,
    )


def sim_point_3x() -> Recipe:
    """Meant to start from a narrower run, with --init-from."""
    narrow = sim_point()
    return replace(
        narrow,
        point=replace(narrow.point, architecture="pointnet2_3x"),
        schedule=replace(narrow.schedule, steps=400, learning_rate=1e-3, warmup_steps=30, seed=2),
    )


def sim_joint() -> Recipe:
    point = sim_point()
    return replace(
        _joint(point),
        schedule=replace(point.schedule, steps=1200, seed=1),
        simulator=Simulator(rays=12_288, objects=0.15),
    )


def sim_mixed() -> Recipe:
    """Meant to start from sim_joint. It adds the category loss, on rooms and objects alike."""
    first = sim_point()
    return replace(
        first,
        point=replace(
            first.point,
            views=replace(first.point.views, cuboid=0.75),
            centres=(384, 192, 96, 48),
            category_stages=("sa1", "sa2", "sa3", "sa4", "fp2"),
        ),
        voxel=replace(first.voxel, category_stages=("enc2", "enc3", "enc4", "dec2", "dec0")),
        loss=replace(first.loss, category=4.0, anchors=40),
        schedule=replace(first.schedule, steps=4800, batch_size=32, seed=3),
        simulator=Simulator(rays=4096, objects=0.55),
        calibration_scans=128,
    )


def sim_objects() -> Recipe:
    """Meant to start from sim_joint. Nearly all its scans are objects, which need fewer points."""
    mixed = sim_mixed()
    views = replace(mixed.point.views, points=1024, cuboid_points=1024)
    return replace(
        mixed,
        point=replace(mixed.point, views=views, centres=(256, 128, 64, 32), neighbours=(32, 16, 16, 16)),
        loss=replace(mixed.loss, scan_level=1.0, category=2.0, anchors=32),
        schedule=replace(mixed.schedule, steps=2400, seed=4),
        simulator=Simulator(rays=3072, objects=0.9),
    )


def sim_rooms() -> Recipe:
    """Meant to start from sim_joint, which it continues with the category loss."""
    joint = _joint(sim_mixed())
    return replace(
        joint,
        loss=replace(joint.loss, category=6.0),
        schedule=replace(joint.schedule, steps=1000, batch_size=24, seed=5),
        simulator=Simulator(rays=12_288, objects=0.1),
    )


def sim_voxels() -> Recipe:
    """Meant to start from sim_rooms, whose voxel network it continues alone."""
    joint = sim_rooms()
    return replace(
        joint,
        formats="voxel",
        loss=replace(joint.loss, voxel_voxel=1.0, anchors=64),
        schedule=replace(joint.schedule, steps=4400, batch_size=16, seed=7),
    )


def sim_whole_rooms() -> Recipe:
    """Meant to start from the voxel model of sim_voxels. It adds whole rooms, and views at any heading."""
    views = Augmentation(
        points=9000,
        distinct_points=(),
        cuboid=0.55,
        cuboid_points=4096,
        flip="x",
        turn=math.pi,
        any_axis=False,
        tilt=0.15,
        scale=0.15,
        shift=1.0,
        jitter=0.008,
        channel_shift=0.1,
        channel_noise=0.03,
    )
    return Recipe(
        formats="voxel",
        point=Format("pointnet2_1x", views),
        voxel=Format(
            "sparse_unet_small",
            views,
            point_stages=("enc2", "dec0", "enc4"),
            category_stages=("enc2", "enc3", "enc4", "dec2", "dec0"),
        ),
        loss=Loss(
            queue=1024,
            momentum=0.99,
            scan_level=0.25,
            point_level=0.7,
            point_temperature=0.07,
            anchors=128,
            radii=(0.15, 0.15, 0.3),
            category=6.0,
            category_points=1536,
        ),
        schedule=Schedule(
            steps=2400,
            batch_size=8,
            optimizer="muon",
            learning_rate=1.5e-3,
            warmup_steps=80,
            weight_decay=0.1,
            precision="bf16",
            seed=8,
        ),
        channel_dropout=0.7,
        simulator=Simulator(rays=13_000, objects=0.04, detailed_rooms=0.75, whole_rooms=0.35),
        calibration_scans=128,
    )


def sim_wide() -> Recipe:
    """Meant to start from sim_mixed, sim_objects and sim_rooms side by side."""
    mixed = sim_mixed()
    return replace(
        mixed,
        point=replace(mixed.point, architecture="pointnet2_3x"),
        schedule=replace(mixed.schedule, steps=240, learning_rate=8e-4, warmup_steps=20, seed=6),
    )


def sim_lidar() -> Recipe:
    indoor = sim_joint()
    views = replace(
        indoor.point.views,
        full_height=True,
        cuboid=0.7,
        cuboid_points=4096,
        flip="xy",
        turn=math.pi,
        tilt=0.03,
        scale=0.08,
        shift=0.2,
        jitter=0.02,
        channel_shift=0.04,
        channel_noise=0.02,
    )
    return replace(
        indoor,
        point=Format("pointnet2_msg", views, (512, 128, 32, 8), (16, 16, 16, 16), ("sa2", "fp4", "sa3")),
        voxel=Format(
            "lidar_unet", replace(views, points=8192), point_stages=("enc2", "dec0", "enc3"), ignore_xy=True
        ),
        loss=replace(indoor.loss, radii=(0.7, 0.4, 1.5), anchors=96, momentum=0.98),
        schedule=replace(indoor.schedule, steps=1800, batch_size=8, seed=0),
        channel_dropout=0.35,
        simulator=Simulator(sector=45),
        calibration_scans=16,
    )


def sim_msg() -> Recipe:
    """Meant to start from sim_lidar, whose point network learns little from contrast alone."""
    joint = sim_lidar()
    return replace(
        joint,
        formats="point",
        point=replace(
            joint.point,
            # More jitter would hide the roughness that tells grass from pavement.
            views=replace(joint.point.views, cuboid=0.85, jitter=0.005),
            neighbours=(32, 32, 16, 16),
            category_stages=("sa1", "sa2", "sa3", "fp3", "fp4"),
        ),
        loss=replace(joint.loss, category=8.0, anchors=48),
        schedule=replace(joint.schedule, steps=3200, batch_size=16, learning_rate=4e-3, seed=1),
        channel_dropout=0.55,
        calibration_scans=64,
    )


def sim_streets() -> Recipe:
    """Meant to start from sim_lidar, whose voxel network it continues with the category loss."""
    point = sim_msg()
    return replace(
        point,
        formats="voxel",
        voxel=replace(
            point.voxel,
            views=replace(point.voxel.views, cuboid=0.85, jitter=0.01),
            category_stages=("enc2", "enc3", "dec2", "dec1", "dec0"),
        ),
        loss=replace(point.loss, category=4.0, anchors=96),
        schedule=replace(point.schedule, steps=2600, batch_size=8, learning_rate=3e-3, seed=2),
        channel_dropout=0.45,
        calibration_scans=16,
    )


def sim_sweeps() -> Recipe:
    """Meant to start from sim_streets and sim_msg. The point network learns from the voxels' keys."""
    voxel = sim_streets()
    return replace(
        voxel,
        formats="joint",
        loss=replace(
            voxel.loss, point_point=0.25, voxel_voxel=1.0, point_voxel=1.0, voxel_point=0.0, category=5.0
        ),
        schedule=replace(voxel.schedule, steps=2800, seed=3),
        calibration_scans=64,
    )


def smoke() -> Recipe:
    """Every part of a joint run, at a size that ends within a minute on a CPU."""
    full = sim_joint()
    small = replace(full.voxel.views, points=512, cuboid_points=256)
    return replace(
        full,
        point=replace(full.point, views=small, centres=(128, 64, 32, 16), neighbours=(8, 8, 8, 8)),
        voxel=replace(full.voxel, views=small),
        loss=replace(full.loss, queue=64, anchors=16),
        schedule=Schedule(steps=20, batch_size=4, warmup_steps=2),
        scan_points=1024,
        simulator=Simulator(rays=1024),
        calibration_scans=0,
        run=RunOptions(log_every=1),
    )


RECIPES: dict[str, Callable[[], Recipe]] = {
    **{f"paper_point_{width}x": partial(paper_point, width) for width in (1, 2, 3, 4)},
    "paper_voxel": paper_voxel,
    "paper_joint": paper_joint,
    "paper_lidar": paper_lidar,
    "sim_point": sim_point,
    "sim_point_3x": sim_point_3x,
    "sim_joint": sim_joint,
    "sim_mixed": sim_mixed,
    "sim_objects": sim_objects,
    "sim_rooms": sim_rooms,
    "sim_voxels": sim_voxels,
    "sim_whole_rooms": sim_whole_rooms,
    "sim_wide": sim_wide,
    "sim_lidar": sim_lidar,
    "sim_msg": sim_msg,
    "sim_streets": sim_streets,
    "sim_sweeps": sim_sweeps,
    "smoke": smoke,
}
