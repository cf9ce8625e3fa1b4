from tests.faults.running import Running, long_case
from tests.support.training import write_job


def holdings(process):
    """Resident pages of files are left out: the system may drop them, which would hide a leak."""
    memory = process.memory_info()
    return memory.rss - memory.shared, process.num_fds(), process.num_threads()


@long_case
def test_memory_and_open_files_are_flat_over_50000_steps(images, tmp_path):
    fields = {"max_iter": 10**9, "display": 500, "snapshot": 250, "snapshot_keep": 2}
    fields |= {"test_interval": 100, "test_iter": 2, "metrics_file": f"'{tmp_path}/metrics.jsonl'"}
    with Running(2, write_job(tmp_path, images, **fields)) as job:
        samples = []
        for iteration in (5_000, 55_000):
            job.wait_for(f"Iteration {iteration} ", timeout=1800)
            samples.append([holdings(job.rank(rank)) for rank in (0, 1)])
    print(f"(resident bytes, files, threads) of each rank: {samples[0]} then {samples[1]}")
    for early, late in zip(*samples, strict=True):
        # Bounded caches add up to 2 MB; a leak of 60 bytes a step would show.
        # A snapshot being written holds a few files and a thread.
        assert late[0] - early[0] < 3_000_000
        assert late[1] - early[1] <= 4 and late[2] - early[2] <= 2
