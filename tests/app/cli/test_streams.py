"""JSON that is written in pieces is the text that `json` writes at once."""

import json

import pytest

from tensorloupe_app.cli.streams import write_json


@pytest.mark.parametrize("count", [0, 1, 256, 257, 700])
def test_long_fields_come_out_whole(capsys, count):
    names = [f"layer “{n}”" for n in range(count)]
    document = {"list": names, "object": dict.fromkeys(names, "why"), "rows": names, "last": None}
    write_json(document | {"rows": iter(names)})
    assert capsys.readouterr().out == json.dumps(document) + "\n"
