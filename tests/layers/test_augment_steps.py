"""Each step of Augment against OpenCV or plain NumPy, which get the same random numbers."""

import cv2
import numpy as np
import pytest

from caffepy.program import Precision
from caffepy.program.job import purpose_key
from tests.support.layers import Case, Harness, cpu, layer

SEED, PASS = 5, 3
HEIGHT, WIDTH = 19, 23
GRAY = np.array([0.299, 0.587, 0.114])
METHODS = [cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4]
FILL = 30


def hashed(key, index):
    x = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def draws_of(step, sample):
    key = hashed(hashed(SEED, purpose_key(f"augment Augment y {step}")), PASS)
    return [((hashed(key, 8 * sample + index) >> 41) + 0.5) / 2**23 for index in range(8)]


def within(draw, most):
    return (2 * draw - 1) * most


def warp(image, draws):
    zoom, stretch = 1 + within(draws[1], 0.3), 1 + within(draws[2], 0.2)
    lean, angle = np.tan(np.radians(within(draws[3], 20))), np.radians(within(draws[4], 40))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn @ [[1, lean], [0, 1]] @ np.diag([zoom * stretch, zoom])
    size = np.array([WIDTH, HEIGHT])
    centre, shift = (size - 1) / 2, within(np.array(draws[5:7]), 0.15) * size
    matrix = np.column_stack([linear, centre + shift - linear @ centre])
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), borderValue=[FILL] * 3)


def rectangle(draws, least, most, aspect):
    area, ratio = (least + (most - least) * draws[1]) * HEIGHT * WIDTH, aspect ** within(draws[2], 1)
    width, height = min(round((area * ratio) ** 0.5), WIDTH), min(round((area / ratio) ** 0.5), HEIGHT)
    left, top = int(draws[3] * (WIDTH - width + 1)), int(draws[4] * (HEIGHT - height + 1))
    inside = np.zeros((HEIGHT, WIDTH, 1), bool)
    inside[top : top + height, left : left + width] = True
    return inside


def crop(image, draws):
    return np.where(rectangle(draws, 0.2, 1, 4 / 3), image, FILL)


def cutout(image, draws):
    return np.where(rectangle(draws, 0.02, 0.3, 3), FILL, image)


def shrink(image, draws):
    side = 0.2 + 0.8 * draws[1]
    for size, draw in [((int(side * WIDTH), int(side * HEIGHT)), draws[2]), ((WIDTH, HEIGHT), draws[3])]:
        image = cv2.resize(image, size, interpolation=METHODS[int(5 * draw)]).clip(0, 255)
    return image


def blur(image, draws):
    sigma = 0.1 + 1.9 * draws[1]
    window = 2 * int(np.ceil(3 * sigma)) + 1
    return cv2.GaussianBlur(image, (window, window), sigma, borderType=cv2.BORDER_REPLICATE)


def color(image, draws, most=(0.5, 0.5, 0.5), hue=0):
    orders = [[(0, 1, 2), (0, 2, 1)], [(1, 2, 0), (1, 0, 2)], [(2, 0, 1), (2, 1, 0)]]
    for change in orders[int(3 * draws[5])][int(2 * draws[6])]:
        factor, grays = 1 + within(draws[1 + change], most[change]), (image @ GRAY)[..., None]
        image = (factor * image + (1 - factor) * [0, grays.mean(), grays][change]).clip(0, 255)
    turn, _ = cv2.Rodrigues(np.full(3, np.radians(within(draws[4], hue)) / 3**0.5))
    return (image @ turn.T).clip(0, 255)


def gray(image, draws):
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def nudge(image, draws):
    points = np.float32([(38, 55), (89, 55), (64, 105)])
    moved = points + np.floor(3 * np.float32(draws[2:8])).reshape(3, 2) - 1
    return cv2.warpAffine(
        image, cv2.getAffineTransform(points, moved), (WIDTH, HEIGHT), borderValue=[FILL] * 3
    )


def tint(image, draws):
    change = (0.2 + 0.5 * draws[2]) * image[..., 2].mean() * (1 if draws[3] >= 0.5 else -1)
    is_gray = (image == image[..., :1]).all()
    return (image + change * np.array([is_gray, is_gray, 1])).clip(0, 255)


def degrade(image, draws):
    is_wide, low, high = draws[2] >= 0.5, 0.2 + 0.2 * draws[2], 0.6 + 0.2 * draws[3]
    treatments = [
        lambda: cv2.GaussianBlur(image, (5 + 2 * int(5 * draws[2]),) * 2, 1.9 * draws[3]),
        lambda: cv2.blur(image, ([3, 5][is_wide],) * 2),
        lambda: cv2.blur(image, ([6, 10][is_wide],) * 2),
        lambda: cv2.medianBlur(image, [3, 5][is_wide]),
        lambda: nudge(image, draws),
        lambda: tint(image, draws),
        lambda: ((image - 255 * low) * round(1 / (high - low))).clip(0, 255),
    ]
    return treatments[int(7 * draws[1])]()


# Each step's fields, and its plain version, which takes and gives RGB from 0 to 255.
STEPS = {
    "warp": ("zoom: 0.3 stretch: 0.2 shear: 20 rotation: 40 shift: 0.15", warp),
    "crop": ("", crop),
    "shrink": ("", shrink),
    "blur": ("", blur),
    "color": (
        "brightness: 0.6 contrast: 0.4 saturation: 0.9 hue: 90",
        lambda image, draws: color(image, draws, (0.6, 0.4, 0.9), 90),
    ),
    "gray": ("", gray),
    "cutout": ("", cutout),
    "degrade": ("", degrade),
}
# A transform_param, with the channels of RGB that the blob holds, and its mean and gain.
FORMS = {
    "bgr": ("mean_value: [90, 110, 130] scale: 0.5", [2, 1, 0], [90, 110, 130], 0.5),
    "rgb": ("rgb: true mean_value: 128 std_value: [50, 60, 70]", [0, 1, 2], 128, 1 / np.array([50, 60, 70])),
    "inverted gray": ("mean_value: 255 scale: -0.25", [0], 255, -0.25),
}


def compare(fields, plain_steps, probability, form, tolerance):
    transform, channels, mean, gain = FORMS[form]
    images = np.random.default_rng(0).integers(0, 256, (80, HEIGHT, WIDTH, len(channels)))
    images = np.broadcast_to(images, (*images.shape[:3], 3)).astype(np.float32)
    x = ((images[..., channels].astype(float) - mean) * gain).transpose(0, 3, 1, 2)
    text = layer("Augment", f"augment_param {{ fill: {FILL} {fields} }} transform_param {{ {transform} }}")
    harness = Harness(Case("step", text, {"x": x}, has_backward=False), cpu(Precision.FP64))
    harness.runtime.memory.write(harness.runtime.job.clock, np.array([SEED, PASS, 0]))
    y = harness.run()["top y"]

    untouched = 0
    for sample, image in enumerate(images):
        chosen = [name for name in plain_steps if draws_of(name, sample)[0] < probability]
        for name in chosen:
            image = plain_steps[name](image, draws_of(name, sample)).astype(np.float32)
        pixels = y[sample].transpose(1, 2, 0) / gain + mean
        np.testing.assert_allclose(pixels, image[..., channels], rtol=0, atol=tolerance)
        if not chosen:
            untouched += 1
            np.testing.assert_array_equal(y[sample], x[sample])
    assert 0 < untouched < len(images)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", STEPS)
def test_a_step_equals_its_plain_version(name, form):
    fields, plain = STEPS[name]
    rounds_positions = name in ("warp", "degrade") and cv2.getVersionMajor() < 5  # to 1/32 of a pixel
    tolerance = 8 if rounds_positions else 0.01
    compare(f"{name} {{ probability: 0.9 {fields} }}", {name: plain}, 0.9, form, tolerance)


def test_the_preset_is_adafaces_three_steps():
    compare("preset: ADAFACE", {"crop": crop, "shrink": shrink, "color": color}, 0.2, "rgb", 0.01)


def test_the_face_forks_preset_leaves_three_images_in_ten():
    draws = [draws_of("degrade", sample) for sample in range(80)]
    assert {int(7 * each[1]) for each in draws if each[0] < 0.7} == set(range(7))
    compare("preset: MPI_FACE", {"degrade": degrade}, 0.7, "bgr", 8 if cv2.getVersionMajor() < 5 else 0.01)


def test_steps_beside_the_preset_replace_or_join_its_own():
    fields = "preset: ADAFACE shrink { probability: 0 } cutout { probability: 0.2 }"
    compare(fields, {"crop": crop, "color": color, "cutout": cutout}, 0.2, "bgr", 0.01)
