import math

import numpy as np
import pytest

from headrace import UsageError
from headrace.checks import check_choice, check_number


@pytest.mark.parametrize(
    ("rule", "good", "bad", "wanted"),
    [
        ({}, [1e-9, np.float32(3), 10**30], [0, -1, math.inf], "a number above 0"),
        ({"zero": True, "unit": "seconds"}, [0, 2.5], [-1e-9, math.inf], "a number of seconds from 0 up"),
        ({"zero": True, "most": math.inf}, [0, math.inf], [-math.inf], "a number from 0 up"),
        ({"whole": True, "most": 8}, [1, np.uint8(8)], [0, 9, 2.0], "a whole number from 1 to 8"),
        ({"zero": True, "most": 1}, [0, 1], [1.01], "a number from 0 to 1"),
        ({"most": 1}, [0.1, 1], [0, 2], "a number above 0 and at most 1"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_numbers(rule, good, bad, wanted):
    for value in good:
        check_number("size", value, **rule)
    for value in [*bad, True, None, "1", math.nan, [1], np.ones(2)]:
        with pytest.raises(UsageError) as refused:
            check_number("size", value, **rule)
        assert str(refused.value) == f"size must be {wanted}, not {value!r}."


@pytest.mark.parametrize("value", ["c", None, np.array(["a", "b"])])
def test_choices(value):
    check_choice("kind", "b", ("a", "b"))
    with pytest.raises(UsageError, match=r"^kind must be one of 'a', 'b', not "):
        check_choice("kind", value, ("a", "b"))
