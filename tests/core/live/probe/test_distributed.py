"""Two real ranks, over gloo."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.core.live.probe import trainers

WORLD = {
    "WORLD_SIZE": "2",
    "LOCAL_WORLD_SIZE": "2",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory, pytestconfig):
    command = [sys.executable, "-m", "tests.core.live.probe.ranks"]
    command.append(tmp_path_factory.mktemp("ranks") / "meeting")
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            process = subprocess.Popen(
                command,
                cwd=pytestconfig.rootpath,
                env=os.environ | {"RANK": rank, "LOCAL_RANK": rank} | WORLD,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=120) for process in processes]
    for process, (_, errors) in zip(processes, outputs, strict=True):
        assert process.returncode == 0 and "The program goes on" not in errors, errors
    return [json.loads(output.splitlines()[-1]) for output, _ in outputs]


def test_each_rank_has_its_name_and_only_the_guilty_one_names_a_module(ranks):
    assert [rank["ddp"]["name"] for rank in ranks] == ["run", "run.1"]
    [(step, innocent)], [(same_step, guilty)] = (rank["ddp"]["alerts"] for rank in ranks)
    assert step == same_step == 3
    assert "comes from another rank" in innocent
    assert guilty.startswith("blocks.1.gate produced the first NaN, in the backward pass")


def test_a_sharded_model_is_read_by_shard_and_with_no_collective(ranks):
    assert ranks[0]["fsdp"]["shown"] != ranks[1]["fsdp"]["shown"]
    for plain, watched in ((rank["plain"], rank["fsdp"]) for rank in ranks):
        assert watched["shown"] == watched["shard"] == plain["shard"]
        assert watched["counts"] == [16 * 16] * 2
        assert watched["collectives"] == plain["collectives"] > 0
        assert watched["alerts"] == [[3, ["activations/blocks.2.gate"]]]


def test_a_shard_says_that_it_is_a_piece_and_a_replica_does_not(ranks):
    for rank in ranks:
        assert all("piece" in kinds for kinds in (rank["fsdp"]["kinds"], *rank["flat"]))
        assert "piece" not in rank["ddp"]["kinds"]


@pytest.mark.parametrize("trainer", ["fsdp", "accelerate", "accelerate, early", "trainer"])
def test_accumulated_steps_have_the_figures_of_one_process_with_the_whole_batch(ranks, trainer):
    seen = [rank["trainers"][trainer] for rank in ranks]
    trainers.check_figures(seen, trainers.reference(), copies=1 if trainer == "fsdp" else 2)
    trainers.check_harmless(seen)


@pytest.mark.parametrize("trainer", ["fsdp", "accelerate", "trainer"])
def test_a_nan_in_an_accumulated_step_is_blamed_on_its_rank_and_module(ranks, trainer):
    seen = [rank["trainers"][f"{trainer}, spoiled"] for rank in ranks]
    trainers.check_blame(seen, "backward")
    trainers.check_harmless(seen)
