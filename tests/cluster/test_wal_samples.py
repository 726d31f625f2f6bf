import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgherd.cluster import wal_samples
from pgherd.cluster.wal_samples import WalSamples, end_of_last_record

pytestmark = pytest.mark.python_only

PAGE, SEGMENT = 8192, 16 * 2**20


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=40), st.integers(0, 120))
def test_a_standby_is_never_called_fresh_past_a_commit_that_it_lacks(steps, replayed):
    samples, position, commits = WalSamples(1), 0, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wal_samples, "MAX_SAMPLES", 8)
        for now, (written, has_committed) in zip(itertools.count(1), steps):
            position += written
            if written and has_committed:
                commits.append((now, position))
            samples.add(now, str(len(commits)), position)
    fresh, behind = samples.judge(replayed, now)
    assert all(end <= replayed for when, end in commits if when <= fresh)
    assert (fresh, behind) == (now, 0) or replayed < position


def test_wal_without_a_commit_is_not_waited_for():
    samples = WalSamples(1)
    samples.add(10, "5:5:", 100)
    samples.add(20, "5:5:", 900)
    assert samples.judge(100, 30) == (20, 0)
    samples.add(40, "6:6:", 950)
    assert samples.judge(900, 45) == (20, 5)


@pytest.mark.parametrize(
    ("insert", "end"), [(PAGE + 24, PAGE), (SEGMENT + 40, SEGMENT), (PAGE + 40, PAGE + 40), (96, 96)]
)
def test_a_position_just_past_a_header_stands_for_the_pages_start(insert, end):
    assert end_of_last_record(insert, PAGE, SEGMENT) == end
