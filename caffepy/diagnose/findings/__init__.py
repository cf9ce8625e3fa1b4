"""Set-ups that are legal but seldom meant. Each module holds the rules for one kind of mistake."""

from collections import defaultdict

from caffepy import logs
from caffepy.data.samples import BadRecord
from caffepy.diagnose.findings import (
    layer_fields,
    learning,
    losses,
    results,
    samples,
    solver_fields,
    sources,
    values,
)
from caffepy.diagnose.findings.finding import Finding, worded
from caffepy.diagnose.findings.subject import Subject
from caffepy.errors import UserError

__all__ = ["Subject", "findings_by_rule", "warn_of_mistakes"]

_KINDS = (solver_fields, layer_fields, values, samples, sources, losses, learning, results)
RULES = [rule for kind in _KINDS for rule in kind.RULES]


def findings_by_rule(subject: Subject) -> dict[str, list[Finding]]:
    found = {}
    for rule in RULES:
        try:
            if findings := list(rule(subject)):
                found[rule.__name__] = findings
        except (UserError, BadRecord, OSError):  # Data that cannot be read is the run's to report.
            continue
        except Exception as error:  # A user's layer may use the name of a question for something else.
            found[rule.__name__] = [Finding("", None, f"The rule {rule.__name__} was skipped: {error!r}")]
    return found


def warn_of_mistakes(subject: Subject) -> int:
    """Logs what this job has not been told yet, and gives the number of lines."""
    told, now_told = subject.job.warned, set()
    alike: dict[str, dict[str | None, Finding]] = defaultdict(dict)  # A layer may be in several nets.
    for rule, findings in findings_by_rule(subject).items():
        for finding in findings:
            if (topic := f"{rule} {finding.place} {finding.layer}") not in told:
                now_told.add(topic)
                alike[finding.message].setdefault(finding.layer, finding)
    told |= now_told
    for by_layer in alike.values():
        logs.warning(worded(list(by_layer.values())))
    return len(alike)
