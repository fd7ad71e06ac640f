"""A model's specification: an ML program, a neural network, or a pipeline of them."""

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.constants import Constants
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.protobuf import Message, Wire
from tensorloupe.formats.coreml.network import add_network
from tensorloupe.formats.coreml.program import Program
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

_PROGRAM, _PIPELINE = 502, 202
_NETWORKS = (303, 403, 500)
_AROUND_PIPELINE = (200, 201)
_ABOUT = {1: "description", 2: "version", 3: "author", 4: "license"}


def read(storage: Storage, folder: Folder, home: str = "") -> Contents:
    """`home` is the way from the folder to the specification."""
    constants, wire = Constants(storage, folder, "Core ML"), Wire(storage, "Core ML")
    with surviving(constants.damage):
        model = Message(wire)
        constants.contents.describe("specification_version", model.integer(1))
        about = model.child(2).child(100)
        for key, value in (
            *((key, about.text(number)) for number, key in _ABOUT.items() if number in about),
            *((item.text(1), item.text(2)) for item in about.children(100)),
        ):
            constants.contents.describe(key, value)
        _add(constants, model, home, 0)
    if wire.needed > storage.size:
        constants.damage[:] = [f"{cut_off(storage, wire.needed, exactly=False)}."]
    contents = constants.finish()
    if not contents.entries:
        raise Error(f"{storage.name} is a Core ML model without a neural network's weights.")
    return contents


def _add(constants: Constants, model: Message, home: str, depth: int) -> None:
    limits.check(constants.contents.source, depth, limits.NESTING, "levels of nesting")
    Program(constants, home).add(model.child(_PROGRAM))
    for number in _NETWORKS:
        add_network(constants, model.child(number))
    for pipeline in (model.child(_PIPELINE), *(model.child(n).child(1) for n in _AROUND_PIPELINE)):
        for inner in pipeline.children(1):
            _add(constants, inner, home, depth + 1)
