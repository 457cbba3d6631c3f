"""The LIF and CZI files here are written byte by byte. The ND2 files are real ones."""

import struct
import sys

import imagecodecs
import numpy as np
import pytest
import samples
import yaml
from models import untrained

import unetkit
from unetkit import UnetkitError, io
from unetkit.io import registry

PTZCYX = np.random.default_rng(0).integers(0, 4000, (2, 3, 2, 2, 8, 10)).astype(np.uint16)


def write_lif(path, positions):
    elements, blocks = "", b""
    for number, array in enumerate(positions):
        (frames, depth, _, height, width), steps = array.shape, array.strides
        axes = [
            (1, width, 0.5e-6, "m", 4),
            (2, height, 0.5e-6, "m", 3),
            (3, depth, -2e-6, "m", 1),
            (4, frames, 30, "s", 0),
        ]
        dimensions = "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{count}" Origin="0" Unit="{unit}" '
            f'Length="{step * (count - 1)}" BytesInc="{steps[axis]}" BitInc="0"/>'
            for code, count, step, unit, axis in axes
            if count > 1
        )
        channels = "".join(
            '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" '
            f'Min="0" Max="1" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{at * steps[2]}" BitInc="0">'
            f"<ChannelProperty><Key>DyeName</Key><Value>Leica/{dye}</Value></ChannelProperty>"
            "</ChannelDescription>"
            for at, dye in enumerate(("DAPI", "GFP")[: array.shape[2]])
        )
        elements += (
            f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{array.nbytes}" MemoryBlockID="B{number}"/></Element>'
        )
        head = struct.pack("<IIBQBI", 0x70, 18, 0x2A, array.nbytes, 0x2A, 2)
        blocks += head + f"B{number}".encode("utf-16-le") + array.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{elements}</Children></Element>'
    xml += "</LMSDataContainerHeader>"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks
    )
    return path


def write_czi(path, positions):
    """Each plane is two tiles, and the right one is compressed as ZEN does it."""

    def segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    body, entries = b"", []
    for s, t, z, c, m in np.ndindex(*positions.shape[:4], 2):
        tile = np.ascontiguousarray(positions[s, t, z, c, :, 5 * m : 5 * m + 5])
        apart = tile.view(np.uint8).reshape(-1, 2).T.tobytes()
        data = b"\x03\x01\x01" + imagecodecs.zstd_encode(apart) if m else tile.tobytes()
        starts = {"X": 100 * s + 5 * m, "Y": -4, "C": c, "Z": z, "T": t, "M": m, "S": s}
        entry = struct.pack("<2siqiiBB4si", b"DV", 1, 544 + len(body), 0, 6 * m, 0, 0, b"", len(starts))
        for axis, start in starts.items():
            size = {"X": 5, "Y": 8}.get(axis, 1)
            entry += struct.pack("<4siifi", axis.encode(), start, size, 0, size)
        entries.append(entry)
        body += segment(
            b"ZISRAWSUBBLOCK", struct.pack("<iiq", 0, 0, len(data)) + entry.ljust(240, b"\0") + data
        )
    distances = "".join(
        f'<Distance Id="{a}"><Value>{m}</Value></Distance>'
        for a, m in zip("XYZ", (5e-7, 5e-7, 2e-6), strict=True)
    )
    xml = (
        f"<ImageDocument><Metadata><Scaling><Items>{distances}</Items></Scaling><Information><Image><Dimensions>"
        '<Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels><T><Positions><Interval>'
        "<Increment>30</Increment></Interval></Positions></T></Dimensions></Image></Information>"
        "</Metadata></ImageDocument>"
    ).encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    places = (544 + len(body) + len(metadata), 544 + len(body))
    header = struct.pack("<iiii16s16siqqiq", 1, 0, 0, 0, b"", b"", 0, *places, 0, 0).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + body + metadata + directory)
    return path


@pytest.mark.parametrize(("name", "write"), [("a.lif", write_lif), ("a.czi", write_czi)])
def test_each_position_has_its_frames_channels_and_spacing(tmp_path, name, write):
    path = write(tmp_path / name, PTZCYX)
    frames = io.read_frames(path, position=2)
    assert np.array_equal([frame.array for frame in frames], np.moveaxis(PTZCYX[1], 2, -1))
    assert (frames.times_s, frames[0].channel_names) == ((0, 30, 60), ("DAPI", "GFP"))
    assert frames[0].spacing == pytest.approx((2e-3, 5e-4, 5e-4))
    with pytest.raises(UnetkitError, match="2 position"):
        io.read_frames(path)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(UnetkitError, match=name):
        io.read(path, position=1)


def test_positions_are_cases_in_check_in_the_record_and_in_predict(tmp_path):
    pictures, objects = zip(*(samples.discs(np.random.default_rng(seed)) for seed in range(3)), strict=True)
    (tmp_path / "data").mkdir()
    path = write_lif(
        tmp_path / "data/images/plate.lif", np.stack(pictures)[:, None, None, None].astype(np.uint16)
    )
    for at in (0, 2):
        samples.save(tmp_path / f"data/masks/plate_pos{at + 1}.png", (objects[at] > 0).astype(np.uint8))
    found = unetkit.check(unetkit.check(tmp_path / "data", out=tmp_path / "checked").record).dataset
    assert [case.name for case in found.cases] == ["plate_pos1", "plate_pos3"]
    assert np.array_equal(found.load(found.cases[1])[0].array, pictures[2])
    model = untrained()
    done = unetkit.predict(model, path, tmp_path / "out")
    assert np.array_equal(io.read(done.masks["plate_pos2"]).array, model.predict(pictures[1]).array)


def test_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    monkeypatch.delitem(sys.modules, "unetkit.io.formats.microscope.nikon", raising=False)
    monkeypatch.delattr("unetkit.io.formats.microscope.nikon", raising=False)
    registry.load.cache_clear()
    (tmp_path / "a.nd2").touch()
    with pytest.raises(UnetkitError, match="'microscopy' extra"):
        io.read(tmp_path / "a.nd2")


def test_real_nd2_files_agree_with_their_known_metadata(shared_data):
    import nd2

    for name, channels in yaml.safe_load((shared_data / "vendor/known-metadata.yml").read_text()).items():
        path, known = shared_data / "vendor" / name, next(iter(channels.values()))["resolution"]
        images = list(io.read_frames(path)) if "timelapse" in name else [io.read(path)]
        steps = [known["z_step_um"], known["xy_step_um"], known["xy_step_um"]][-images[0].spatial_dims :]
        assert np.multiply(images[0].spacing, 1000) == pytest.approx(steps)
        assert len(images[0].channel_names) == len(channels)
        arrays = [np.moveaxis(each.array, -1, 0) if "c" in each.axes else each.array for each in images]
        assert np.array_equal(np.squeeze(arrays), nd2.imread(path))
