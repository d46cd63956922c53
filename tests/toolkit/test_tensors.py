import numpy as np
import pytest
import torch

from tuneoff import toolkit
from tuneoff.errors import InputError


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("fp16", torch.float16),
        ("BF16", torch.bfloat16),
        ("half", torch.float16),
        ("int8", torch.int8),
        ("torch.float16", torch.float16),
        (np.float32, torch.float32),
        (np.dtype("bool"), torch.bool),
        (torch.int64, torch.int64),
    ],
)
def test_dtype_names_are_parsed(name, dtype):
    assert toolkit.parse_dtype(name) is dtype


def test_dtype_sizes_are_in_bytes():
    dtypes = ["bf16", torch.float32, np.int64, np.dtype("uint8"), "bool", "int4", "float8_e4m3fn"]
    assert [toolkit.dtype_size(dtype) for dtype in dtypes] == [2, 4, 8, 1, 1, 0.5, 1]


def test_an_empty_row_does_not_turn_ids_into_floats():
    padded = toolkit.pad_sequences([[], [16777217]])
    assert (padded.dtype, padded.tolist()) == (torch.int64, [[0], [16777217]])


def test_a_first_row_of_integers_does_not_truncate_floats():
    torch.testing.assert_close(toolkit.pad_sequences([[1], [0.5, 0.7]]), torch.tensor([[1, 0], [0.5, 0.7]]))


def test_lists_tuples_arrays_and_tensors_are_padded_together():
    rows = [[1], (2, 3), np.array([5, 4], dtype=np.int32)[::-1], torch.tensor([6, 7, 8])]
    padded = toolkit.pad_sequences(rows, padding_value=-1, padding_side="left")
    assert padded.tolist() == [[-1, -1, 1], [-1, 2, 3], [-1, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize("padding", [-100, 0.5, float("-inf")])
def test_the_padding_value_survives_a_narrow_type(padding):
    rows = [np.ones(2, dtype=np.uint8), np.ones(1, dtype=np.uint8)]
    assert toolkit.pad_sequences(rows, padding).tolist() == [[1, 1], [1, padding]]


def test_token_ids_stored_as_uint16_are_padded_with_a_list():
    rows = [np.array([65535, 1], dtype=np.uint16), [70000]]
    assert toolkit.pad_sequences(rows, -100).tolist() == [[65535, 1], [70000, -100]]


def test_sequences_of_vectors_and_no_sequences_are_padded():
    assert toolkit.pad_sequences([torch.ones(3, 4), [], torch.ones(1, 4)]).sum(dim=(1, 2)).tolist() == [
        12,
        0,
        4,
    ]
    assert toolkit.pad_sequences([]).shape == (0, 0)


def test_to_tensors_stacks_what_it_can_and_passes_the_rest_through():
    batch = {"ids": [np.array([1, 2]), (3, 4)], "ragged": [[1], [2, 3]], "text": ["a"], "inner": {"n": 0.5}}
    tensors = toolkit.to_tensors(batch)
    assert (tensors["ids"].dtype, tensors["ids"].tolist()) == (torch.int64, [[1, 2], [3, 4]])
    assert [row.tolist() for row in tensors["ragged"]] == [[1], [2, 3]]
    assert (tensors["text"], tensors["inner"]["n"].item()) == (["a"], 0.5)
    cast = toolkit.to_tensors([[1], [2]], "bf16", "meta")
    assert (cast.dtype, cast.device.type) == (torch.bfloat16, "meta")


def test_ones_like_keeps_the_types_it_was_given():
    assert repr(toolkit.ones_like([5, 6])) == "[1, 1]"
    assert repr(toolkit.ones_like({"a": [[5], (0.5, 7)]})) == "{'a': [[1], (1.0, 1)]}"
    array, tensor = toolkit.ones_like([np.zeros(2, dtype=np.int8), torch.zeros(1)])
    assert (array.dtype, array.tolist(), tensor.dtype, tensor.tolist()) == (
        np.int8,
        [1, 1],
        torch.float32,
        [1],
    )


def test_everything_in_a_nested_sample_is_counted():
    sample = {
        "ids": [[1, 2], [3]],
        "inner": {"x": torch.ones(5), "y": (np.ones(3, np.int16), "é", True, None)},
    }
    assert toolkit.sample_size_bytes(sample) == 3 * 8 + 5 * 4 + 3 * 2 + 2 + 1


def test_shapes_are_found_in_any_container():
    batch = {"a": [[1, 2], [3, 4]], "b": [[1], [2, 3]], "c": [torch.ones(3, 4), np.ones((5, 4))], "d": "text"}
    assert toolkit.shape_of(batch) == {"a": (2, 2), "b": (2, None), "c": (2, None, 4), "d": ()}
    assert [toolkit.first_dim(data) for data in (batch, [], np.ones((3, 1)), torch.ones(4))] == [2, 0, 3, 4]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (toolkit.parse_dtype, ["flaot16"], "Did you mean 'float16'"),
        (toolkit.dtype_size, [None], "not a dtype"),
        (toolkit.pad_sequences, [[[1]], 0, "middle"], "'left' or 'right'"),
        (toolkit.pad_sequences, [[1, 2]], "Sequence 0"),
        (toolkit.pad_sequences, [[torch.ones(1, 2), torch.ones(1, 3)]], "first dimension only"),
        (toolkit.ones_like, [["a"]], "not str"),
        (toolkit.first_dim, [torch.tensor(1)], "no first dimension"),
        (toolkit.first_dim, [{"a": [1], "b": [1, 2]}], "no one first dimension"),
        (toolkit.sample_size_bytes, [object()], "Cannot tell"),
    ],
)
def test_bad_input_gets_a_short_message(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
