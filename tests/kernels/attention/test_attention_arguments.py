import pytest
import torch

from hybrid_kernels import Mask, RelativeBias, attention

X = torch.zeros(2, 4, 5, 16)
TABLE = torch.zeros(32, 4)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"q": X[0]}, "^q must be"),
        ({"q": X.numpy()}, "^q, k and v must be tensors"),
        ({"q": X.long()}, "^q must be float16"),
        ({"k": X[:1]}, "^k must be"),
        ({"k": X[:, :3]}, "^k must be"),
        ({"k": X[..., :8]}, "^k must be"),
        ({"v": X[:, :, :4]}, "^v must have the shape"),
        ({"v": X.half()}, "^k and v must have the dtype"),
        ({"k": X.to("meta")}, "^k and v must be on the device"),
        ({"mask": torch.ones(5, 5, dtype=torch.bool)}, "^mask must be a Mask"),
        ({"mask": Mask.causal(4)}, "^mask must be for 2 rows of 5 queries"),
        ({"mask": Mask.padding(torch.tensor([1, 2, 3]))}, "^mask must be for 2 rows"),
        ({"mask": Mask.causal(5).to("meta")}, "^mask must be on the device"),
        ({"bias": TABLE}, "^bias must be a RelativeBias"),
        ({"bias": RelativeBias(TABLE[:, :3])}, "^bias.table must be"),
        ({"bias": RelativeBias(TABLE.to("meta"))}, "^bias.table must be on the device"),
        ({"bias": RelativeBias(TABLE, query_offset=torch.tensor([0, 1, 2]))}, "^bias.query_offset"),
        ({"dropout": 1.0}, "^dropout"),
        ({"dropout": -0.1}, "^dropout"),
        ({"scale": float("nan")}, "^scale"),
        ({"backend": "flash"}, "^backend"),
    ],
)
def test_a_wrong_argument_is_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        attention(**{"q": X, "k": X, "v": X, **wrong})


@pytest.mark.parametrize(("size", "dtype", "message"), [(16, torch.float64, "float64"), (136, torch.half, "head size")])
def test_triton_refuses_what_it_cannot_do_and_auto_warns(size, dtype, message, make_qkv, monkeypatch):
    q, k, v = make_qkv(3, size=size, dtype=dtype)
    with pytest.raises(ValueError, match=message):
        attention(q, k, v, backend="triton")
    expected = attention(q, k, v, backend="sdpa")
    monkeypatch.setitem(attention.__globals__, "resolve", lambda backend, device: "triton")
    with pytest.warns(RuntimeWarning, match=message):
        torch.testing.assert_close(attention(q, k, v), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RelativeBias(TABLE[0]), "^table"),
        (lambda: RelativeBias(TABLE.long()), "^table"),
        (lambda: RelativeBias(TABLE[:3]), "^table needs at least 4"),
        (lambda: RelativeBias(TABLE, max_distance=8), "^max_distance"),
        (lambda: RelativeBias(TABLE, query_offset=0.5), "^query_offset"),
        (lambda: Mask(torch.zeros(1, 5, 1, 2)), "^intervals"),
        (lambda: Mask(torch.zeros(5, 1, 2).int()), "^intervals"),
        (lambda: Mask(torch.zeros(1, 5, 4, 2).int()), "^intervals"),
        (lambda: Mask(torch.tensor([[[[0, 2]], [[3, 1]]]])), r"intervals\[0, 1, 0\] is \[3, 1\]"),
        (lambda: Mask(torch.tensor([[[[-1, 2]]]])), "^intervals"),
        (lambda: Mask.window(5, -1), "^radius"),
        (lambda: Mask.causal(-1), "^queries"),
        (lambda: Mask.padding(torch.ones(2, 5).long()), "^lengths"),
        (lambda: Mask.padding(torch.tensor([1, 2]), torch.tensor([0])), "^starts"),
        (lambda: Mask.documents(torch.zeros(2, 5).long(), torch.zeros(3, 5).long()), "^key_ids"),
        (lambda: Mask.from_cu_seqlens(torch.tensor([0, 5]), 5, torch.tensor([0, 2, 5])), "^key_cu_seqlens"),
        (lambda: Mask.from_dense(torch.ones(1, 5, 5)), "^visible"),
        (lambda: Mask.causal(5) & Mask.causal(6), "must agree"),
    ],
)
def test_a_wrong_mask_or_bias_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
