"""Trains the net of models/losses with each loss and three seeds, and prints the tables of docs/losses.md.

Run it in the checkout, with images_background.zip, images_evaluation.zip and all_runs.zip in data/omniglot.
Finished runs are kept in snapshots/losses and are not repeated: delete those whose settings you change.
"""

import argparse
import statistics

from losses import data
from losses.runs import STORED_TARGETS, Run, Variant

SEEDS = (1, 2, 3)
HEADINGS = {"evaluation": "all runs", "one_shot": "authors' runs", "known": "known characters"}
HEADINGS_FOR_TUNING = {"held_out": "held-out alphabets", "known": "known characters"}


def margin(name: str, fields: str) -> Variant:
    return Variant(name, settings=(f"head.margin_param={{scale: 16 {fields}}}",))


TEACHER = Variant("teacher", solver="models/losses/teacher_solver.prototxt")
COSFACE = Variant("cosface")
SOFTMAX = Variant("softmax", settings=("head.margin_param=", "head.inner_product_param.bias_term=true"))
IN_FOURS = "data[0].data_param.images_per_class=4"
FIXED_TABLE = "light.light_softmax_param.reallocate_interval=0"
FAST_ROWS = "light.param=[{}, {}, {}, {}, {lr_mult: 30 decay_mult: 0}]"
TABLES = {
    "Margin": {
        "plain softmax": SOFTMAX,
        "normalised softmax": margin("normalised", ""),
        "CosFace": COSFACE,
        "ArcFace": margin("arcface", "m2: 0.3"),
        "AdaFace": margin("adaface", "kind: ADAFACE m2: 0.2"),
        "CurricularFace": margin("curricular", "kind: CURRICULAR m2: 0.3"),
        "MagFace": margin(
            "magface", "kind: MAGFACE m2: 0.25 max_margin: 0.5 min_length: 5 max_length: 55 length_weight: 4"
        ),
        "CosFace, 3 sub-centres": margin("sub_centres", "m3: 0.2 sub_centers: 3"),
        "CosFace, `sample_rate: 0.1`": Variant("sampled", settings=("head.sample_rate=0.1",)),
    },
    "Head": {
        "CosFace": COSFACE,
        "LVQ, hinge": Variant("lvq", "lvq"),
        "LVQ, GLVQ": Variant("glvq", "lvq", ("lvq.lvq_loss_param.form=GLVQ", "lvq.loss_weight=[32, 0]")),
        "triplets, batch-hard": Variant("batch_hard", "triplet", (IN_FOURS,)),
        "triplets, semi-hard": Variant(
            "semi_hard", "triplet", (IN_FOURS, "triplet.online_triplet_loss_param.mining=SEMI_HARD")
        ),
    },
    "Light softmax": {
        "fixed table": Variant("light_fixed", "light", (FIXED_TABLE,)),
        "reallocated": Variant("light_moved", "light"),
        "fixed table, fast row embeddings": Variant("light_fixed_fast", "light", (FIXED_TABLE, FAST_ROWS)),
        "reallocated, fast row embeddings": Variant("light_moved_fast", "light", (FAST_ROWS,)),
    },
    "The student learns from": {
        "labels alone": COSFACE,
        "and the teacher's classifier": Variant("soft", "soft"),
        "and its stored top 10": Variant("stored", "stored"),
        "and its embedding, `loss_weight: 1`": Variant("weak_mimic", "mimic", ("mimic.loss_weight=[1]",)),
        "and its embedding, `loss_weight: 16`": Variant("mimic", "mimic"),
        "the same, through a projection": Variant(
            "projected_mimic", "mimic", ("mimic.feature_mimic_param.project=true",)
        ),
    },
}


def cell(errors: list[float | None]) -> str:
    percents = [100 * error for error in errors if error is not None]
    return f"{statistics.mean(percents):.1f} ± {statistics.stdev(percents):.1f}" if percents else ""


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", help="train on this GPU and not on the CPU")
    parser.add_argument("--tuning", action="store_true", help="show only scores on background alphabets")
    args = parser.parse_args()
    device = f"--gpu={args.gpu}" if args.gpu else "--cpu"
    headings = HEADINGS_FOR_TUNING if args.tuning else HEADINGS
    if not data.FOLDER.exists():
        data.prepare()

    teacher = Run(TEACHER, 1, device)
    errors = (f"{getattr(teacher.scores(), field):.1%} ({heading})" for field, heading in headings.items())
    print(f"The teacher's errors: {', '.join(errors)}")
    if not STORED_TARGETS.exists():
        teacher.store_targets()

    for title, rows in TABLES.items():
        print()
        print_row(title, *headings.values())
        print_row(*["---"] * (1 + len(headings)))
        for name, variant in rows.items():
            seeds = [Run(variant, seed, device).scores() for seed in SEEDS]
            print_row(name, *(cell([getattr(scores, field) for scores in seeds]) for field in headings))


if __name__ == "__main__":
    main()
