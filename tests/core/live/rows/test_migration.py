"""Alerts as the releases of recording format 1 worded them."""

import pytest

from tensorloupe.live.rows.migration import facts_in
from tensorloupe.tensor.findings import Facts, spelled

FILE = "my run.start-2.evidence-1204.safetensors"
WORDED = {
    "w holds 2 NaN values, the first at [2, 4]. NaN usually comes from a step that diverged.": (
        Facts(
            ("w holds 2 NaN values",),
            (", the first at [2, 4]. NaN usually comes from a step that diverged.",),
            starts_with_name=True,
        )
    ),
    "w reaches 1.5e+09 at [1, 2], beyond ±10000.": Facts(
        ("w reaches 1.5e+09 at [1, 2]",), (", beyond ±10000.",), starts_with_name=True
    ),
    "The mean of b drifted from 0.1 to 9 between steps 0 and 1,000,000.": Facts(
        ("The mean of b drifted from 0.1 to 9 between steps ", 0, " and ", 1_000_000)
    ),
    f"The model produced the first NaN, in the update of step 1,204. The evidence is in {FILE}.": (
        Facts(
            ("The model produced the first NaN, in the update of step ", 1204),
            (f". The evidence is in {FILE}.",),
            evidence=FILE,
        )
    ),
    "It broke. That was at step 5": Facts(("It broke",), (". That was at step ", 5)),
}


@pytest.mark.parametrize("message", WORDED)
def test_the_facts_are_recovered(message):
    assert facts_in(message) == WORDED[message]


@pytest.mark.parametrize(
    "message", [*WORDED, "", ".", ". ", "a\nb.\n", "step 007", "step 1234", "step ٣", "step 1,23"]
)
def test_they_make_the_same_message_again(message):
    assert spelled(facts_in(message).words) == message


def test_a_path_is_no_evidence():
    assert facts_in("The evidence is in ../run.evidence-1.safetensors.").evidence is None
