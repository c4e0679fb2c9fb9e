import numpy as np
import pytest

import workbench as wb
from support.attention import OPTIONS, attention_inputs, in_float64


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_attention_is_numpys_in_float64(options):
    program = wb.ops.attention(2, 4, 9, 5, **options)
    arrays = attention_inputs(program)

    tolerance = 4e-3 if "dtype" in options else 1e-5
    np.testing.assert_allclose(wb.evaluate(program, *arrays), in_float64(arrays, options), atol=tolerance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "floating-point"),
        ({"key_heads": 3}, "must divide"),
        ({"window": 0}, "positive integer"),
        ({"scale": float("nan")}, "finite number"),
        ({"mask": np.ones((9, 9))}, "True or False"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.ops.attention(2, 4, 9, 5, **options)
