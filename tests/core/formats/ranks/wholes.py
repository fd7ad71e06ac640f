"""Holding a folder of ranks against the whole tensors."""

from contextlib import closing

import numpy as np
import torch

import tensorloupe
from tensorloupe.formats.local import open_path


def values_in(folder):
    with closing(open_path(folder)) as snapshot:
        assert snapshot.damage == ()
        return {name: entry.array.values() for name, entry in snapshot.entries.items()}


def assert_holds(folder, wanted):
    found = values_in(folder)
    assert sorted(found) == sorted(wanted)
    for name, values in wanted.items():
        values = values.double().numpy() if isinstance(values, torch.Tensor) else values
        np.testing.assert_array_equal(found[name].astype(float), values, name, strict=True)


def alarms(source):
    findings = tensorloupe.scan(source).to_dict()["findings"]
    return [each for each in findings if each["kind"] in ("replicas", "piece", "unreadable")]


def damage_of(folder):
    try:
        with closing(open_path(folder)) as snapshot:
            return " ".join(snapshot.damage)
    except tensorloupe.Error as error:
        return str(error)
