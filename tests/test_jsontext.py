from decimal import Decimal

import pytest

from callgate import jsontext
from callgate.visible import json_line, one_line, shortened, visible


@pytest.mark.parametrize(
    "number",
    [
        "123456789012345678901234567890",
        "-9223372036854775809",
        "0.1234567890123456789012",
        "1E+400",
        "2.5",
        "-0.0",
    ],
)
def test_a_number_keeps_its_exact_value(number):
    written = jsontext.dumps(jsontext.loads_exact(f'{{"n":[{number}]}}')).decode()
    assert Decimal(written.removeprefix('{"n":[').removesuffix("]}")) == Decimal(number)


@pytest.mark.parametrize(
    "text", ["NaN", "-Infinity", "[" * 100_000, "1e99999999999999999999", "9" * 5000, "{} x"]
)
def test_what_is_not_usable_json_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"\w"):
        jsontext.loads_exact(text)


def test_half_a_surrogate_pair_is_read_and_written_as_a_replacement():
    assert jsontext.dumps(jsontext.loads(rb'{"a":"x\udc9a"}')).decode() == '{"a":"x\ufffd"}'


def test_the_limit_on_nesting_is_exact():
    nested = jsontext.loads(b"[" * 200 + b"1.5" + b"]" * 200)
    assert jsontext.floats_in(nested, 200) == [1.5]
    with pytest.raises(ValueError, match="200 levels"):
        jsontext.check_depth([nested], 200)


HOSTILE = "a\x1b[2J\u202e\u3164\x7f\x9b\U000e0041\n"


def test_hostile_text_is_shown_as_escapes():
    assert visible(HOSTILE) == r"a\x1b[2J\u202e\u3164\x7f\x9b\U000e0041\n"
    assert one_line("雪\n\u202e") == r"雪\n\u202e"


def test_a_log_line_is_plain_ascii_and_reads_back_the_same():
    line = json_line({"text": HOSTILE})
    assert line[:-1].decode("ascii").isprintable()
    assert jsontext.loads(line) == {"text": HOSTILE}


def test_nothing_is_cut_off_unmarked():
    assert shortened("abcdef", 4) == "abcd... [2 more characters]"
