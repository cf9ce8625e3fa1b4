"""`caffepy check`: the labels, a few steps, the findings and a sheet of samples."""

from dataclasses import replace

from caffepy.comm.together import on_every_rank
from caffepy.diagnose.check.labels import census_text, refuse_labels_out_of_range, take_censuses
from caffepy.diagnose.check.sheet import Sheet
from caffepy.diagnose.check.trial import Trial
from caffepy.diagnose.findings import Subject, warn_of_mistakes
from caffepy.solver.preflight import check_outputs
from caffepy.solver.solver import Solver


def check(solver: Solver, steps: int, picture: str | None) -> None:
    """Called by all ranks. The solver shows its diffs, and is of no use afterwards."""
    training, world = solver.training, solver.world

    def show(text: str) -> None:
        if world.rank == 0:
            print(text, flush=True)

    subject = Subject.of_training(training, solver.runtime)
    for graph in subject.graphs:
        graph.context.writes_files = False
    on_every_rank(world, lambda: check_outputs(training))
    sheet = Sheet(subject, training.net.built) if picture else None
    findings = warn_of_mistakes(subject)

    censuses = take_censuses(subject, world)
    for census in censuses:
        show(census_text(census))
    for census in censuses:
        refuse_labels_out_of_range(census)

    trial = Trial(solver, [*subject.targets, *(sheet.values if sheet else ())])
    if sheet:
        solver.stepper.on_gradients_ready.append(lambda: sheet.add(trial.read))
    try:
        for _ in range(steps):
            trial.step()
    finally:  # The samples may show why a step failed.
        if sheet and picture and world.rank == 0:
            sheet.draw(picture)
    for tester in solver.testers:
        tester.try_out(solver.iteration)
    show(trial.text())

    after = replace(subject, read_blob=trial.read, censuses=censuses, step_sizes=trial.sizes)
    findings += warn_of_mistakes(after)
    show(f"{findings} finding(s), logged as warnings." if findings else "No findings.")
