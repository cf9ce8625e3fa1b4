from tests.support.layers import Case, layer


def lrn(name, fields, shape):
    return Case(name, layer("LRN", f"lrn_param {{ alpha: 0.5 {fields} }}"), {"x": shape})


CASES = [
    lrn("lrn with another power", "beta: 0.6 local_size: 3", (1, 52, 2, 2)),
    lrn("lrn wider than the channels", "local_size: 7", (2, 2, 3, 2)),
]
