import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cnnspec import CallError
from cnnspec.data.images import find_images, load_image, read_pixels
from cnnspec.ir import Input

COLOUR, GREY = Input(shape=(16, 24, 3)), Input(shape=(16, 24, 1))


@pytest.fixture
def picture():
    """Six flat blocks of colour, so that every format holds it well."""
    colours = [[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[255, 255, 255], [0, 0, 0], [102, 153, 51]]]
    return Image.fromarray(np.array(colours, np.uint8).repeat(8, 0).repeat(8, 1))


@pytest.fixture
def read(tmp_path):
    def read(image, name, spec=COLOUR, **options):
        image.save(tmp_path / name, **options)
        return load_image(tmp_path / name, spec)

    return read


def scaled(image):
    return np.atleast_3d(image).transpose(2, 0, 1) / 255


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[("RGB", f"a.{suffix}") for suffix in ("png", "bmp", "ppm", "tif", "webp", "JPG")],
        *[("RGBA", "a.png"), ("P", "a.png"), ("P", "a.gif"), ("CMYK", "a.jpg"), ("CMYK", "a.tif")],
    ],
)
def test_modes_and_formats_give_one_array(read, picture, mode, name):
    options = {"webp": {"lossless": True}, "jpg": {"quality": 100, "subsampling": 0}}.get(name[2:].lower(), {})
    x = read(picture.convert(mode), name, **options)
    assert x.dtype == np.float32
    assert_allclose(x, scaled(picture), atol=0.01)


def test_grey_and_colour_convert_both_ways(read, picture):
    grey = scaled(picture.convert("L"))
    assert_allclose(read(picture, "a.png", GREY), grey, atol=1e-7)
    for mode in "L", "LA":
        assert_allclose(read(picture.convert(mode), "a.png"), grey.repeat(3, 0), atol=1e-7)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_neither_clipped_nor_rounded(read, name):
    values = np.linspace(0, 65535, 16 * 24).astype(np.uint16).reshape(16, 24)
    assert_allclose(read(Image.fromarray(values), name), [values / 65535] * 3, atol=1e-7)


def test_what_is_transparent_shows_white(read):
    assert_allclose(read(Image.new("RGBA", (24, 16), (0, 0, 0, 51)), "a.png"), 0.8, atol=1e-7)
    assert_array_equal(read(Image.new("P", (24, 16)), "a.png", transparency=0), 1)
    assert_array_equal(read(Image.new("I;16", (24, 16)), "a.png", transparency=0), 1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_photo_is_turned_upright(read, picture, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {}
    assert_allclose(read(picture.rotate(90, expand=True), name, exif=exif, **options), scaled(picture), atol=0.01)


@pytest.mark.parametrize("size", [(451, 300), (75, 203), (20, 13), (32, 45)])
def test_resizing_is_torchvisions(read, size):
    transforms = pytest.importorskip("torchvision.transforms.functional")
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8))
    spec = Input(shape=(32, 32, 3), mean=(0.4, 0.5, 0.6), std=(0.5,))
    cropped = transforms.to_tensor(transforms.center_crop(transforms.resize(image, 32), 32))
    expected = transforms.normalize(cropped, spec.mean, spec.std).numpy()
    assert_allclose(read(image, "a.png", spec), expected, atol=2.01 / 255)


def test_a_large_jpeg_is_read_small_to_the_same_effect(read, picture):
    large, exif = picture.resize((2403, 1401)), Image.Exif()
    exif[0x0112] = 6
    assert_allclose(read(large.rotate(90, expand=True), "a.jpg", exif=exif), read(large, "a.bmp"), atol=0.02)


def test_a_sliver_is_not_enlarged_whole(read):
    assert_array_equal(read(Image.new("L", (1_000_000, 1), 255), "a.png", Input(shape=(500, 500, 1))), 1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(CallError, match=f"{name}.*truncated"):
        read_pixels(path, COLOUR)


def test_other_refusals(read, picture, tmp_path, monkeypatch):
    (tmp_path / "text.png").write_text("hello")
    with pytest.raises(CallError, match="not a whole JPEG, PNG"):
        read_pixels(tmp_path / "text.png", COLOUR)
    with pytest.raises(CallError, match=r"from 300\.0 to 300\.0"):
        read(Image.new("F", (4, 4), 300), "a.tif")
    with pytest.raises(CallError, match="input is 16x24x5"):
        read(picture, "a.png", Input(shape=(16, 24, 5)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(CallError, match="over 200 pixels"):
        read(picture, "a.png")


def test_finding_images(tmp_path):
    for name in "10.png", "2.JPG", "cats/1.png", "._2.JPG", ".cache/3.png", "notes.txt", "empty/notes.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cats" / "up").symlink_to(tmp_path)
    assert find_images([tmp_path]) == [tmp_path / name for name in ("2.JPG", "10.png", "cats/1.png")]
    with pytest.raises(CallError, match="empty holds no images"):
        find_images([tmp_path / "empty"])
    with pytest.raises(CallError, match="no such file"):
        find_images([tmp_path / "gone.png"])
