import struct

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

from tensorloupe import Error
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.mutating import assert_survives, spoiled

RANDOM = np.random.default_rng(0)
CODES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})
FLOATS = {name: RANDOM.normal(size=(4, 25)).astype("f4") for name in "abc"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def graph(nodes=(), tensors=(), inputs=(), **more):
    if isinstance(tensors, dict):
        tensors = [from_array(value, name) for name, value in tensors.items()]
    inputs = [helper.make_empty_tensor_value_info(name) for name in inputs]
    return helper.make_graph(nodes, "graph", inputs, [], tensors, **more)


def write(path, graph, functions=(), **options):
    onnx.save(helper.make_model(graph, functions=functions), path, **options)
    return path


def write_external(path, tensors, **options):
    options |= {"save_as_external_data": True, "size_threshold": 0}
    return write(path, graph(tensors=tensors), **options)


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def random_values(code, shape=(3, 7)):
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype.name.startswith(("int", "uint")) and dtype.kind in "iu":
        raw = RANDOM.integers(256, size=(*shape, dtype.itemsize), dtype="u1")
        return raw.view(dtype).reshape(shape)
    values = RANDOM.normal(0, 2, shape)
    if dtype.kind == "c":
        values = values + 1j * RANDOM.normal(size=shape)
    if dtype.name.startswith(("uint", "float8_e8m0")):
        values = np.abs(values)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def unreadable(snapshot):
    return [name for name, e in snapshot.entries.items() if isinstance(e.array, Unreadable)]


@pytest.mark.parametrize("code", CODES, ids=TensorProto.DataType.Name)
def test_a_dtype_is_read_from_raw_typed_and_external_data(path, holds, code):
    shapes = {"matrix": (3, 7), "scalar": (), "empty": (0, 2)}
    values = {name: np.asarray(random_values(code, shape)) for name, shape in shapes.items()}
    assert holds(write(path, graph(tensors=values)), values).format == "ONNX"
    holds(write_external(path, values, all_tensors_to_one_file=False), values)

    typed = [helper.make_tensor(name, code, v.shape, v.ravel()) for name, v in values.items()]
    assert not any(tensor.raw_data for tensor in typed)
    holds(write(path, graph(tensors=typed)), {t.name: onnx.numpy_helper.to_array(t) for t in typed})


@pytest.mark.parametrize("code", [TensorProto.INT8, TensorProto.UINT16, TensorProto.INT64])
def test_long_runs_of_varints_are_read_in_any_region(path, holds, code):
    values = random_values(code, (40, 9000))
    tensor = helper.make_tensor("w", code, values.shape, values.ravel())
    holds(write(path, graph(tensors=[tensor])), {"w": values})


def test_packed_dims_and_unpacked_numbers_are_read(path, holds):
    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    floats = b"".join(b"\x25" + struct.pack("<f", number) for number in range(6))
    first = field(1, b"\2\3") + b"\x10\1" + floats + field(8, b"f")
    second = b"\x08\3\x10\7\x38\5" + field(7, b"\6\x80\1") + field(8, b"i")
    path.write_bytes(b"\x08\x08" + field(7, field(5, first) + field(5, second)) + b"\x42\2\x10\x11")
    tensors = onnx.load(path).graph.initializer
    holds(path, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})


def test_every_form_of_constant_is_named_by_its_output(path, holds):
    nodes = [
        constant("tensor", value=from_array(FLOATS["a"], "ignored")),
        constant("float", value_float=1.5),
        constant("floats", value_floats=[1.5, -2.0]),
        constant("int", value_int=-3),
        constant("ints", value_ints=[-1, 2**40, 0]),
        constant("string", value_string="é"),
        constant("strings", value_strings=["a", "", "bc"]),
        helper.make_node("ConstantOfShape", ["ints"], ["y"], value=from_array(np.ones(1))),
    ]
    words = np.array([["x", "ü"], ["", "z"]], object)
    expected = {
        "words": words,
        "tensor": FLOATS["a"],
        "float": np.array(1.5, "f4"),
        "floats": np.array([1.5, -2], "f4"),
        "int": np.array(-3),
        "ints": np.array([-1, 2**40, 0]),
        "string": np.array("é", object),
        "strings": np.array(["a", "", "bc"], object),
    }
    holds(write(path, graph(nodes, {"words": words})), expected)


def test_the_weights_of_a_classical_model_are_tensors(path, holds):
    node = helper.make_node("LinearRegressor", ["x"], ["y"], coefficients=[0.5, 2.0], targets=1)
    node.domain = "ai.onnx.ml"
    holds(write(path, graph([node])), {"y.coefficients": np.array([0.5, 2], "f4")})


def test_tensors_come_in_order_of_use_and_name_their_first_consumer(path):
    nodes = [
        constant("k", value_int=1),
        helper.make_node("MatMul", ["x", "c"], ["y"], "/layer.0/query/MatMul"),
        helper.make_node("Add", ["b", "y"], ["z"]),
        helper.make_node("Clip", ["c", "", "k"], ["out"]),
    ]
    entries = open_path(write(path, graph(nodes, FLOATS))).entries
    assert [(name, entry.note) for name, entry in entries.items()] == [
        ("c", "input 1 of MatMul /layer.0/query/MatMul"),
        ("b", "input 0 of Add"),
        ("k", "input 2 of Clip"),
        ("a", ""),
    ]


def nested_model():
    def branch(op, value):
        return graph([helper.make_node(op, ["a", "w"], ["r"])], {"w": value})

    body = graph([helper.make_node("Neg", ["a"], ["n"])], inputs=["a"])
    branches = {
        "else_branch": branch("Mul", FLOATS["b"]),
        "then_branch": branch("Add", FLOATS["c"]),
    }
    nodes = [
        helper.make_node("Loop", [], ["l"], body=body),
        helper.make_node("If", ["flag"], ["y"], **branches),
    ]
    inner = [constant("k", value_floats=[1.0, 2.0]), helper.make_node("Div", ["a", "k"], ["y"])]
    function = helper.make_function("local", "Scale", ["a"], ["y"], inner, [])
    return graph(nodes, {"a": FLOATS["a"]}), [function]


def test_subgraphs_and_functions_have_scopes_of_their_own(path, holds):
    expected = {"a": FLOATS["a"], "w": FLOATS["b"], "w#2": FLOATS["c"]}
    snapshot = holds(write(path, *nested_model()), expected | {"Scale/k": np.array([1, 2], "f4")})
    notes = ["input 0 of Mul", "input 1 of Mul", "input 1 of Add", "input 1 of Div"]
    assert [entry.note for entry in snapshot.entries.values()] == notes


def sparse(name, indices):
    values = from_array(np.array([1, 2, 3], "f4"), name)
    return helper.make_sparse_tensor(values, from_array(np.array(indices)), (3, 4))


def test_sparse_tensors_are_read_as_dense(path, holds):
    node = constant("k", sparse_value=sparse("", [[0, 1], [1, 2], [2, 3]]))
    expected = np.zeros((3, 4), "f4")
    expected.flat[[1, 6, 11]] = 1, 2, 3
    write(path, graph([node], sparse_initializer=[sparse("w", [1, 6, 11])]))
    holds(path, {"w": expected, "k": expected})
    write(path, graph(sparse_initializer=[sparse("w", [1, 6, 12])]))
    with pytest.raises(Error, match="indices of 'w'"):
        open_path(path).entries["w"].array.values()


@pytest.mark.parametrize("values", [np.array([-0.0, 2], "f4"), np.array(["a", "bc"], object)])
def test_sparse_values_are_placed_and_not_added(path, holds, values):
    parts = (onnx.numpy_helper.from_array(part, "w") for part in (values, np.array([1, 4])))
    write(path, graph(sparse_initializer=[helper.make_sparse_tensor(*parts, (2, 3))]))
    expected = np.full((2, 3), "" if values.dtype.hasobject else 0, values.dtype)
    expected.flat[[1, 4]] = values
    holds(path, {"w": expected})


def test_the_model_is_described(path):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph(), ir_version=9, producer_name="me", opset_imports=opsets)
    helper.set_model_props(model, {"stride": "32", "ir_version": "mine"})
    onnx.save(model, path)
    assert open_path(path).metadata == {
        "ir_version": 9,
        "producer_name": "me",
        "opset.ai.onnx": 17,
        "opset.com.microsoft": 1,
        "stride": "32",
        "metadata.ir_version": "mine",
    }


def test_a_short_or_missing_external_file_is_named(path, holds):
    holds(write_external(path, FLOATS, location="model.data"), FLOATS)
    data = path.with_name("model.data")
    whole = data.read_bytes()
    data.write_bytes(whole[:-10])
    snapshot = open_path(path)
    assert unreadable(snapshot) == ["c"]
    assert f"{data} is cut off: 10 of its {len(whole):,} bytes" in snapshot.damage[0]

    data.write_text("version https://git-lfs.github.com/spec/v1\nsize 1200\n")
    assert "Git LFS pointer" in open_path(path).damage[0]

    data.unlink()
    snapshot = open_path(path)
    assert unreadable(snapshot) == list(FLOATS)
    assert f"3 tensors and {len(whole):,} bytes: model.data" in snapshot.damage[0]


def test_external_data_may_not_lie_outside_the_folder(tmp_path):
    path = write_external(tmp_path / "model.onnx", FLOATS, location="xx_data")
    (tmp_path / "xx_data").rename(tmp_path / "data")
    moved = tmp_path / "inner" / "model.onnx"
    moved.parent.mkdir()
    moved.write_bytes(path.read_bytes().replace(b"xx_data", b"../data"))
    snapshot = open_path(moved)
    assert unreadable(snapshot) == list(FLOATS)
    assert "outside" in snapshot.damage[0]


def test_a_cut_off_file_keeps_its_whole_tensors(path):
    data = write(path, graph(tensors=FLOATS)).read_bytes()
    path.write_bytes(data[:-500])
    snapshot = open_path(path)
    assert unreadable(snapshot) == ["b"]
    assert np.array_equal(snapshot.entries["a"].array.values(), FLOATS["a"])
    encoded = graph(tensors=FLOATS).SerializeToString()
    missing = data.index(encoded) + len(encoded) - path.stat().st_size
    assert f"cut off: at least {missing} bytes are missing" in snapshot.damage[0]


def test_no_cut_passes_for_a_whole_file(path):
    data = write(path, *nested_model()).read_bytes()
    functions = len(write(path, nested_model()[0]).read_bytes())
    has_opened = False
    for length in range(functions):
        path.write_bytes(data[:length])
        try:
            snapshot = open_path(path)
        except Error as error:
            assert ("cut off" if length else "is empty") in str(error) and not has_opened, length
            continue
        has_opened = True
        assert "cut off" in snapshot.damage[0], length
        snapshot.close()
    assert has_opened


def test_one_bad_tensor_hides_no_other(path):
    tensors = [from_array(value, name) for name, value in FLOATS.items()]
    tensors[0].dims[0] += 1
    tensors[1].data_type = 99
    snapshot = open_path(write(path, graph(tensors=tensors)))
    assert unreadable(snapshot) == ["a", "b"]
    assert "'a' do not fit its shape" in snapshot.damage[0]


def test_too_few_varints_are_not_read_as_values(path):
    tensor = helper.make_tensor("w", TensorProto.INT64, [2], [300, 400])
    tensor.dims[0] = 3
    with pytest.raises(Error, match="do not fit"):
        open_path(write(path, graph(tensors=[tensor]))).entries["w"].array.values()


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    main, functions = nested_model()
    main.initializer.insert(0, helper.make_tensor("t", TensorProto.INT16, [3], [-1, 2, 300]))
    main.node.insert(0, constant("s", sparse_value=sparse("", [1, 6, 11])))
    path = tmp_path_factory.mktemp("onnx") / "valid.onnx"
    return write(
        path, main, functions, save_as_external_data=True, size_threshold=100, location="d"
    )


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_a_spoiled_file_gives_a_snapshot_or_an_error(valid, data):
    path = valid.with_name("spoiled.onnx")
    path.write_bytes(data.draw(spoiled(valid.read_bytes())))
    assert_survives(path)
