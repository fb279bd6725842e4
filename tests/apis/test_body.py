import pytest

from callgate import jsontext
from callgate.apis.body import read_body
from callgate.errors import Refusal


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"{",
        b"[]",
        b"null",
        b'{"a":NaN}',
        b'{"a":1e999}',
        b'{"a":"\xff"}',
        b'{"a":' * 201 + b"1" + b"}" * 201,
    ],
)
def test_what_is_not_a_json_object_within_the_limit_is_refused(raw):
    with pytest.raises(Refusal) as refused:
        read_body(raw, 200)
    assert refused.value.code == "invalid_json"


def test_the_bytes_are_kept_without_a_byte_order_mark():
    assert read_body(b'\xef\xbb\xbf{"a": 1}', 200) == ({"a": 1}, b'{"a": 1}')


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**30, 10**30 + 1])
def test_a_long_integer_survives_being_written_again(number):
    raw = b'{"a":[%d]}' % number
    assert jsontext.dumps(read_body(raw, 200)[0]) == raw


def test_half_a_surrogate_pair_never_reaches_a_backend():
    body, original = read_body(rb'{"a":"\udce9"}', 200)
    assert original is None
    assert jsontext.dumps(body).decode() == '{"a":"\ufffd"}'
