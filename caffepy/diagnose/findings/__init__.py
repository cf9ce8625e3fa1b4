"""Set-ups that are legal but seldom meant. Each module holds the rules for one kind of mistake."""

from collections import defaultdict
from contextlib import suppress

from caffepy import log
from caffepy.data.samples import BadRecord
from caffepy.diagnose.findings import layer_fields, learning, losses, results, solver_fields, sources, values
from caffepy.diagnose.findings.finding import Finding, worded
from caffepy.diagnose.findings.subject import Subject
from caffepy.errors import UserError

__all__ = ["Subject", "findings_by_rule", "warn_of_mistakes"]

_KINDS = (solver_fields, layer_fields, values, sources, losses, learning, results)
RULES = [rule for kind in _KINDS for rule in kind.RULES]


def findings_by_rule(subject: Subject) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for rule in RULES:
        with suppress(UserError, BadRecord):  # Data that cannot be read is the run's to report.
            for finding in rule(subject):
                found[rule.__name__].append(finding)
    return found


def warn_of_mistakes(subject: Subject) -> int:
    """Logs what this job has not been told yet, and gives the number of lines."""
    told = subject.job.warned
    alike = defaultdict(list)
    for findings in findings_by_rule(subject).values():
        for finding in findings:
            if (key := f"{finding.layer}: {finding.message}") not in told:
                told.add(key)
                alike[finding.message].append(finding)
    for findings in alike.values():
        log.warning(worded(findings))
    return len(alike)
