import pickle
from itertools import product
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.mutating import assert_survives, spoiled

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

GRID = torch.randn(7, 10, generator=torch.Generator().manual_seed(0))
TENSORS = {"rows": GRID, "tiles": GRID.bfloat16(), "first": GRID.T.double()}
CUTS = {
    "rows": [(0, 3, 6, 7, 7), (0, 10)],
    "tiles": [(0, 4, 7), (0, 3, 10)],
    "first": [(0, 10), (0, 7)],
}
FORMATS = list(SerializationFormat)


def save_sharded(folder, ranks=4, **options):
    """Has torch's own writer do the work of each rank, with no processes to start."""
    items, chunks = [[] for _ in range(ranks)], {}
    for name, tensor in TENSORS.items():
        boxes = product(*(map(slice, cuts[:-1], cuts[1:]) for cuts in CUTS[name]))
        for number, box in enumerate(boxes):
            index = MetadataIndex(name, [side.start for side in box])
            chunks[index] = tensor[box].clone().contiguous()
            chunk = dcp.ChunkStorageMetadata(index.offset, tensor[box].shape)
            data = TensorWriteData(chunk, TensorProperties(tensor.dtype), tensor.shape)
            items[number % ranks].append(WriteItem(index, WriteItemType.SHARD, tensor_data=data))
    plans, metadata = create_default_global_save_plan([dcp.SavePlan(own) for own in items])
    writer = dcp.FileSystemWriter(folder, sync_files=False, **options)
    writer.set_up_storage_writer(True)
    plans = writer.prepare_global_plan([writer.prepare_local_plan(plan) for plan in plans])
    planner = SimpleNamespace(resolve_data=lambda item: chunks[item.index])
    writer.finish(metadata, [writer.write_data(plan, planner).wait() for plan in plans])
    return folder


def readable(snapshot):
    return [n for n, entry in snapshot.entries.items() if not isinstance(entry.array, Unreadable)]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("options", [{}, {"thread_count": 2}, {"single_file_per_rank": False}])
def test_uneven_and_empty_chunks_make_whole_tensors(tmp_path, holds, form, options):
    save_sharded(tmp_path, serialization_format=form, **options)
    holds(tmp_path, TENSORS)
    holds(tmp_path / ".metadata", TENSORS)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("collectives", [True, False])
def test_nested_state_is_tensors_and_metadata(tmp_path, holds, form, collectives):
    tensors = {"w": GRID, "step": torch.tensor(3), "none": torch.zeros(0, 2), "on": GRID > 0}
    state = {"model": tensors, "epoch": 4, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]}
    writer = dcp.FileSystemWriter(tmp_path, serialization_format=form)
    dcp.save(state, storage_writer=writer, no_dist=True, use_collectives=collectives)
    snapshot = holds(tmp_path, {f"model.{name}": tensor for name, tensor in tensors.items()})
    assert snapshot.metadata == {"epoch": 4, "groups.0.lr": 0.1, "groups.0.betas": [0.9, 0.99]}


def test_a_chunk_that_is_listed_twice_counts_once_and_one_left_out_is_damage(tmp_path):
    path = save_sharded(tmp_path) / ".metadata"
    metadata = pickle.loads(path.read_bytes())
    for name in ("rows", "tiles"):
        chunks = metadata.state_dict_metadata[name].chunks
        chunks.append(chunks[0])
    del chunks[1]
    path.write_bytes(pickle.dumps(metadata))
    snapshot = open_path(tmp_path)
    assert readable(snapshot) == ["rows", "first"]
    assert "'tiles'; it lacks 56 bytes" in snapshot.damage[0]


def test_chunks_that_safetensors_let_overwrite_one_another_are_not_misread(tmp_path):
    save_sharded(tmp_path, ranks=1, serialization_format=SerializationFormat.SAFETENSORS)
    snapshot = open_path(tmp_path)
    assert readable(snapshot) == ["first"]
    assert "not the one" in snapshot.damage[0]


@pytest.mark.parametrize("form", FORMATS)
def test_a_missing_or_cut_file_costs_only_its_tensors(tmp_path, form):
    part = save_sharded(tmp_path, serialization_format=form) / "__1_0.distcp"
    part.write_bytes(part.read_bytes()[:-10])
    snapshot = open_path(tmp_path)
    assert len(readable(snapshot)) == 2
    (sentence,) = snapshot.damage
    assert "__1_0.distcp is cut off: 10 of its" in sentence
    part.unlink()
    snapshot = open_path(tmp_path)
    assert readable(snapshot) == ["first"]
    (sentence,) = snapshot.damage
    assert "missing 1 of its 4 files" in sentence


def test_a_part_alone_or_without_metadata_says_what_it_is(tmp_path, refused):
    refused(save_sharded(tmp_path) / "__0_0.distcp", "open its folder")
    (tmp_path / ".metadata").unlink()
    refused(tmp_path, "missing its .metadata")


def test_a_part_may_not_lie_outside_the_folder(tmp_path):
    path = save_sharded(tmp_path) / ".metadata"
    path.write_bytes(path.read_bytes().replace(b"__1_0.distcp", b"../_0.distcp"))
    with pytest.raises(Error, match="outside"):
        open_path(tmp_path)


@pytest.fixture(scope="module", params=FORMATS)
def checkpoint(request, tmp_path_factory):
    folder = save_sharded(tmp_path_factory.mktemp("dcp"), serialization_format=request.param)
    return folder, {path: path.read_bytes() for path in folder.iterdir()}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data(), name=st.sampled_from([".metadata", "__0_0.distcp"]))
def test_a_spoiled_checkpoint_opens_or_is_refused(checkpoint, data, name):
    folder, files = checkpoint
    for path, content in files.items():
        path.write_bytes(data.draw(spoiled(content)) if path.name == name else content)
    assert_survives(folder)
