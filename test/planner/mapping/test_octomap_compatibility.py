import numpy as np
import octomap
import pytest

from jmod2_planner import OccupancyMap
from jmod2_planner.common.errors import InputError, OutputError
from jmod2_planner.mapping.scan import FREE, OCCUPIED, UNKNOWN
from support import list_voxel_centres


def make_map_and_reference(seed, resolution, max_range=-1.0, offset=0.0):
    """A map, its OctoMap reference, and the centres of the voxels never occupied at the `max_range` boundary."""
    probes = list_voxel_centres([offset - 6] * 3, [offset + 6] * 3, resolution)
    is_comparable = np.ones(len(probes), bool)
    rng = np.random.default_rng(seed)
    grid = OccupancyMap(resolution)
    reference = octomap.OcTree(resolution)
    for _ in range(8):
        origin = offset + rng.uniform(-1, 1, 3)
        points = offset + rng.normal(0, 2, (400, 3))
        if seed % 2:
            # On voxel borders and along diagonals, every tie must be resolved as in OctoMap.
            origin, points = (np.round(values / resolution) * resolution for values in (origin, points))
        if max_range > 0:
            at_boundary = np.abs(np.linalg.norm(probes - origin, axis=1) - max_range) <= 1.5 * 3**0.5 * resolution
            is_comparable[at_boundary] &= reference.getLabels(probes[at_boundary]) != OCCUPIED
        grid.insert(points, origin, max_range, min_range=0)
        reference.insertPointCloud(points, origin, max_range)
    return grid, reference, probes[is_comparable]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("resolution", "max_range", "offset"), [(0.2, -1, 0), (0.25, 2.5, 0), (0.2, 3, 3000)])
def test_labels_equal_octomaps(seed, resolution, max_range, offset):
    grid, reference, probes = make_map_and_reference(seed, resolution, max_range, offset)
    labels = grid.labels(probes)
    assert set(labels) == {UNKNOWN, FREE, OCCUPIED}
    assert np.array_equal(labels, reference.getLabels(probes))


@pytest.mark.parametrize("resolution", [0.2, 0.25, 0.7])
@pytest.mark.parametrize("origin_voxels", [(0, 0, 0), (3, -2.5, 0.5), (-7.31, 0.15, 7.75)])
def test_single_rays_equal_octomaps_at_ties_and_beyond_the_dense_grid(resolution, origin_voxels):
    """The rays end far apart, so that no ray hides a wrong voxel of another."""
    rng = np.random.default_rng(0)
    origin = np.array(origin_voxels) * resolution
    offsets = np.vstack([rng.integers(-4, 5, (150, 3)) * 9, rng.uniform(-40, 40, (150, 3)), [(700, -3, 2), (0, 0, 0)]])
    points = origin + offsets * resolution
    grid = OccupancyMap(resolution)
    reference = octomap.OcTree(resolution)
    grid.insert(points, origin, min_range=0)
    reference.insertPointCloud(points, origin)
    assert reference.writeBinary().endswith(b"data\n" + grid.to_stream())


def test_labels_equal_octomaps_on_a_real_scan(data):
    points = np.loadtxt(data / "octomap" / "scan.dat.bz2")[:, -3:]
    grid = OccupancyMap(0.1)
    reference = octomap.OcTree(0.1)
    grid.insert(points, (0, 0, 0))
    reference.insertPointCloud(points, np.zeros(3))
    probes = points * np.random.default_rng(0).uniform(0.5, 1.1, (len(points), 1))
    assert np.array_equal(grid.labels(probes), reference.getLabels(probes))


def test_each_library_opens_the_others_files(tmp_path):
    grid, reference, probes = make_map_and_reference(0, 0.2)
    expected = grid.labels(probes)
    reader = octomap.OcTree(1.0)
    grid.save(tmp_path / "written.bt")
    assert reader.readBinary(bytes(tmp_path / "written.bt"))
    assert np.array_equal(reader.getLabels(probes), expected)
    reference.write(bytes(tmp_path / "reference.ot"))
    reference.writeBinary(bytes(tmp_path / "reference.bt"))
    for name in ("reference.ot", "reference.bt"):
        assert np.array_equal(OccupancyMap.load(tmp_path / name).labels(probes), expected)


def test_a_real_map_is_saved_as_it_was_loaded(data):
    path = data / "octomap" / "geb079.bt"
    stream = OccupancyMap.load(path).to_stream()
    assert len(stream) > 100_000
    assert path.read_bytes().endswith(b"data\n" + stream)


def test_an_empty_map_survives_saving(tmp_path):
    OccupancyMap(0.3).save(tmp_path / "empty.bt")
    grid = OccupancyMap.load(tmp_path / "empty.bt")
    assert grid.resolution == 0.3
    assert not len(grid.create_snapshot().keys)


def test_an_empty_map_does_not_replace_a_file(tmp_path):
    (path := tmp_path / "map.bt").write_bytes(b"old")
    with pytest.raises(OutputError, match="map is empty"):
        OccupancyMap(0.2).save(path)
    assert path.read_bytes() == b"old"


def test_any_truncated_file_is_rejected(tmp_path):
    make_map_and_reference(0, 0.2)[0].save(path := tmp_path / "map.bt")
    content = path.read_bytes()
    for size in (0, 20, *np.random.default_rng(0).integers(len(content), size=20)):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="Cannot load the map"):
            OccupancyMap.load(path)


def test_a_map_beyond_the_formats_extent_leaves_the_old_file(tmp_path):
    (path := tmp_path / "map.bt").write_bytes(b"old")
    grid = OccupancyMap(0.2)
    grid.insert([[7001.0, 0, 0]], (7000, 0, 0))
    with pytest.raises(OutputError, match="exceeds OctoMap"):
        grid.save(path)
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_a_stale_map_is_saved_unchanged(tmp_path):
    make_map_and_reference(0, 0.2)[0].save(tmp_path / "first.bt")
    OccupancyMap.load(tmp_path / "first.bt").mark_free_space_stale().save(tmp_path / "second.bt")
    assert (tmp_path / "second.bt").read_bytes() == (tmp_path / "first.bt").read_bytes()
