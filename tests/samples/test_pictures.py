import tracemalloc

import numpy as np
import pytest
from PIL import Image

from edgeproof.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None]


@pytest.fixture
def read(opened, tmp_path):
    def read_(picture, dims=(1, 3, 4, 6), saving=(), **options):
        picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(tmp_path / "a.PNG", "png", **dict(saving))
        return opened(tmp_path / "a.PNG", dims, options).read(0)["x"]

    return read_


def test_normalization_is_in_the_models_channel_order(read):
    mean, std = np.reshape([0.1, 0.2, 0.3], (3, 1, 1)), np.reshape([0.5, 1, 2], (3, 1, 1))
    got = read(PIXELS, scale=255, mean=[0.1, 0.2, 0.3], std=[0.5, 1, 2], channel_order="bgr")
    np.testing.assert_allclose(got, (PLANES[:, ::-1] / 255 - mean) / std, atol=1e-6)
    assert got.dtype == np.float32


LAYOUTS = {  # name: (the model's dimensions, what it gets)
    "unbatched": ((3, 4, 6), PLANES[0]),
    "fixed_batch": ((2, 3, 4, 6), np.concatenate([PLANES] * 2)),
    "open_sizes": (("batch", 3, "height", "width"), PLANES),
    "open_width": ((1, 3, 4, "width"), PLANES),
}


@pytest.mark.parametrize(("dims", "want"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_picture_takes_the_inputs_layout(read, dims, want):
    np.testing.assert_array_equal(read(PIXELS, dims), want)


def test_a_model_that_is_channels_last_is_recognised(read):
    np.testing.assert_array_equal(read(PIXELS[:2], (1, 2, 6, 3)), PIXELS[None, :2])


RESIZES = {  # name: (options, size, pixels)
    "stretch": ({}, (8, 6), PLANES.repeat(2, 2)),
    "crop": ({"resize": "crop"}, (4, 4), PLANES[..., 1:5]),
    "crop_after_zoom": ({"resize": "crop", "shorter_side": 4}, (2, 2), PLANES[..., 1:3, 2:4]),
    "letterbox": (
        {"resize": "letterbox", "fill": 114},
        (6, 6),
        np.pad(PLANES, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=114),
    ),
}


@pytest.mark.parametrize(("options", "size", "want"), RESIZES.values(), ids=RESIZES)
def test_resizing(read, options, size, want):
    got = read(PIXELS, (1, 3, *size), interpolation="nearest", **options)
    np.testing.assert_array_equal(got, want)


def test_a_photograph_is_turned_as_its_exif_says(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    np.testing.assert_array_equal(read(np.rot90(PIXELS).copy(), saving={"exif": exif}), PLANES)


def test_grey_palette_and_deep_pictures(read):
    grey = PIXELS[..., 0].copy()
    want = np.broadcast_to(grey, (1, 3, 4, 6))
    np.testing.assert_array_equal(read(grey), want)
    np.testing.assert_array_equal(read(grey.astype(np.uint16) * 257), want)
    np.testing.assert_array_equal(read(Image.fromarray(grey).convert("P")), want)
    np.testing.assert_array_equal(read(np.dstack([grey] * 3), (1, 1, 4, 6)), want[:, :1])


def test_transparency_shows_the_fill_unless_the_model_takes_alpha(read):
    alpha = np.tile(np.uint8([0, 255]), (4, 3))
    np.testing.assert_array_equal(
        read(np.dstack([PIXELS, alpha]), fill=255), np.where(alpha, PLANES, 255)
    )
    np.testing.assert_array_equal(read(np.dstack([PIXELS, alpha]), (1, 4, 4, 6))[0, 3], alpha)


def test_a_picture_for_another_kind_of_input_is_refused(read):
    with pytest.raises(InputError, match="not that of a picture"):
        read(PIXELS, (1, 10))
    with pytest.raises(InputError, match="mean has 2 numbers, but the input has 3"):
        read(PIXELS, mean=[1, 2])


def test_memory_does_not_grow_with_the_number_of_pictures(opened, tmp_path):
    def peak(count):
        folder = tmp_path / str(count)
        folder.mkdir()
        for number in range(count):
            Image.fromarray(PIXELS).save(folder / f"{number}.png")
        tracemalloc.start()
        try:
            assert sum(1 for _ in opened(folder, (1, 3, 224, 224))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) < peak(3) + 224 * 224 * 3 * 4


GREY = PIXELS[..., 0]
DEEP = {"float": np.float32(GREY / 255), "levels": np.float32(GREY), "int32": np.int32(GREY)}


@pytest.mark.parametrize("values", [*DEEP.values(), np.uint16(GREY) * 257], ids=[*DEEP, "uint16"])
def test_a_deep_tiff_gives_the_same_grey(opened, tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(opened(tmp_path / "a.tif", (1, 1, 4, 6)).read(0)["x"][0, 0], GREY)


@pytest.mark.parametrize("values", [np.float32(GREY) - 9, np.int32(GREY) << 20, np.uint16(GREY)])
def test_a_tiff_whose_white_is_in_doubt_is_refused(opened, tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="does not settle what is white"):
        opened(tmp_path / "a.tif", (1, 1, 4, 6))


def test_a_jpeg_as_browsers_save_it_is_a_sample(opened, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jfif", "jpeg")
    assert opened(tmp_path, (1, 3, 4, 6)).names == ["a.jfif"]
