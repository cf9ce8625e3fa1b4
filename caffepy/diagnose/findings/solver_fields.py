"""Fields of a solver that have no effect, or not the one that was meant."""

from collections.abc import Iterator

from caffepy.diagnose.findings.finding import Finding, about_field
from caffepy.diagnose.findings.subject import Subject
from caffepy.diagnose.findings.watching import FieldPath, changed_fields, watched
from caffepy.schema import pb
from caffepy.schema.fields import IN_EPOCHS
from caffepy.solver.epochs import given_epochs
from caffepy.solver.rates import RateSchedule
from caffepy.solver.updates import rule_constants

# Whether these count depends on lr_policy, and on type.
_OF_THE_RATE = ("gamma", "power", "stepsize", "stepvalue", "plateau_winsize")
_OF_THE_UPDATE = ("momentum2", "rms_decay", "delta")


def unread_solver_fields(subject: Subject) -> Iterator[Finding]:
    if not (param := subject.solver):
        return
    read: set[FieldPath] = set()
    RateSchedule(watched(param, read)).rate(0)
    rule_constants(watched(param, read))
    unread = {path[0] for path, _ in changed_fields(param) if path not in read}
    for chooser, fields in (("lr_policy", _OF_THE_RATE), ("type", _OF_THE_UPDATE)):
        choice = f'{chooser} "{getattr(param, chooser)}"'
        for field in filter(unread.__contains__, fields):
            message = f"{field} has no effect with {choice}; remove it, or choose another {chooser}"
            yield _as_written(param, field, message)


def solver_fields_that_need_others(subject: Subject) -> Iterator[Finding]:
    if not (param := subject.solver):
        return
    is_tested = param.test_iter or param.verification
    is_recorded = param.display or is_tested
    needs = {
        "warmup_start_lr": ("warmup_iter", param.warmup_iter or param.warmup_epochs),
        "regularization_type": ("weight_decay", param.weight_decay),
        "clip_exclude": ("clip_gradients", param.clip_gradients >= 0),
        "average_loss": ("display", param.display or param.lr_policy == "plateau"),
        "debug_info": ("display", param.display),
        "metrics_file": ("display", is_recorded),
        "tensorboard_dir": ("display", is_recorded),
        "test_interval": ("test_iter or verification", is_tested or not param.test_interval),
        "test_compute_loss": ("test_iter", param.test_iter),
        "comm_batch_size": ("comm_mode: BATCH_WISE", param.comm_mode == pb.SolverParameter.BATCH_WISE),
    }
    changed = {path[0] for path, _ in changed_fields(param)}
    for field, (other, is_met) in needs.items():
        if field in changed and not is_met:
            yield about_field(param, field, f"{field} has no effect without {other}; set that, or remove it")


def rate_that_cannot_work(subject: Subject) -> Iterator[Finding]:
    if not (param := subject.solver):
        return
    policy, steps = param.lr_policy, list(param.stepvalue)
    if param.base_lr <= 0:
        yield about_field(
            param, "base_lr", f"base_lr is {param.base_lr:g}; only a positive rate lowers the loss"
        )
    if policy in ("step", "multistep", "plateau", "exp") and param.gamma > 1:
        yield about_field(param, "gamma", "a gamma above 1 makes the rate grow; set it below 1")
    if policy == "multistep" and steps != sorted(steps):
        yield _as_written(param, "stepvalue", "some stepvalues will act late; put them in rising order")
    if policy == "multistep" and not (steps or param.stepepoch):
        yield about_field(param, "lr_policy", "the rate never changes; give a stepvalue for each drop")
    if policy in ("poly", "inv") and not param.power:
        yield about_field(param, "lr_policy", "with a power of 0 the rate never changes; set power")
    if policy == "inv" and not param.gamma:
        yield about_field(param, "lr_policy", "with a gamma of 0 the rate never changes; set gamma")
    drops = {"step": ("stepsize", param.stepsize), "multistep": ("stepvalue", min(steps, default=0))}
    if policy in drops and 0 < param.max_iter < drops[policy][1]:
        field = drops[policy][0]
        yield _as_written(param, field, f"the run ends before its rate first drops; lower {field}")
    if 0 < param.max_iter < param.warmup_iter:
        yield _as_written(param, "warmup_iter", "the run ends before its warm-up does; lower warmup_iter")


def update_that_cannot_work(subject: Subject) -> Iterator[Finding]:
    if not (param := subject.solver):
        return
    if param.type.startswith("Adam") and not param.HasField("momentum"):
        message = f"{param.type}'s beta1 is `momentum`, which is 0 unless set; 0.9 is usual"
        yield about_field(param, "type", message)
    if param.type in ("SGD", "Nesterov", "TorchSGD") and param.momentum >= 1:
        yield about_field(param, "momentum", "a momentum of 1 or more never dies away; 0.9 is usual")
    if param.weight_decay < 0:
        yield about_field(param, "weight_decay", "a weight_decay below 0 makes weights grow; remove its sign")
    if param.clip_gradients == 0:
        message = "a limit of 0 erases every gradient; remove it to clip nothing"
        yield about_field(param, "clip_gradients", message)


def costly_debugging(subject: Subject) -> Iterator[Finding]:
    if subject.solver and subject.solver.debug_info:
        message = "debug_info keeps every blob, which costs memory and speed; remove it for a long run"
        yield about_field(subject.solver, "debug_info", message)


def _as_written(param: pb.SolverParameter, field: str, message: str) -> Finding:
    """About a field in iterations, or about its twin in epochs if the user gave that."""
    written = IN_EPOCHS[field] if field in given_epochs(param) else field
    return about_field(param, written, message.replace(field, written))


RULES = (
    unread_solver_fields,
    solver_fields_that_need_others,
    rate_that_cannot_work,
    update_that_cannot_work,
    costly_debugging,
)
