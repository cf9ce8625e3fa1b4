from caffepy.schema import pb
from tests.support.layers import Case, layer

EVERY_STEP = """
    fill: 40
    warp { probability: 0.7 zoom: 0.2 stretch: 0.1 shear: 10 rotation: 30 shift: 0.1 }
    crop { probability: 0.5 min_area: 0.6 }
    shrink { probability: 0.7 }
    blur { probability: 0.5 max_sigma: 1 }
    color { probability: 0.7 brightness: 0.5 contrast: 0.5 saturation: 0.5 hue: 30 }
    gray { probability: 0.3 }
    cutout { probability: 0.5 }
"""
AUGMENT = layer(
    "Augment",
    f"augment_param {{ {EVERY_STEP} }} transform_param {{ mean_value: [90, 120, 140] std_value: 60 }}",
)
DEGRADE = layer("Augment", "augment_param { degrade {} } transform_param { mean_value: 120 std_value: 60 }")

CASES = [
    Case("augment degrade", DEGRADE, {"x": (30, 3, 7, 6)}, in_caffe=False, true_gradient=False),
    Case("augment", AUGMENT, {"x": (12, 3, 7, 6)}, in_caffe=False, true_gradient=False),
    Case("augment in test", AUGMENT, {"x": (2, 3, 7, 6)}, pb.TEST, in_caffe=False),
]
