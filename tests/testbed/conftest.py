import pytest

# These spend minutes in waiting for Slurm or for a timer.
_LONGEST = (
    "test_cluster.py",
    "test_fault_benchmark.py",
    "test_nodes.py",
    "test_slurm.py",
    "test_projects.py",
)
_BETWEEN_THE_LONGEST = 10


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Orders the tests so that no core is idle.

    The test bed's come late, when its images are built. The longest of them are spread among tests that
    compute, and the unit tests fill the gaps at the very end.
    """
    first, longest, others, units = [], [], [], []
    for item in items:
        if item.get_closest_marker("testbed"):
            (longest if item.path.name in _LONGEST else others).append(item)
        else:
            (units if item.path.parent.name == "unit" else first).append(item)
    items[:] = first
    for item in longest:
        items += [item, *others[:_BETWEEN_THE_LONGEST]]
        del others[:_BETWEEN_THE_LONGEST]
    items += others + units
