import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuneoff.decoding import decode
from tuneoff.errors import InputError

PLAIN = "".join(f"Is order {number} on its way?\n" for number in range(500))
WESTERN = ["café", "£5", "a\xa0b", "Hyvää päivää, pöytä", "„Gruß“ aus Köln", "Não, 20 °C", "I don\u2019t…"]


@pytest.mark.parametrize("text", WESTERN)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_western_text_reads_back_alone_or_deep_in_a_file(text, encoding):
    for whole in (f"text: {text}\n", f"{PLAIN}{text}\n{PLAIN}"):
        assert decode(whole.encode(encoding), "a") == whole


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*WESTERN, *"{}^_\\$=|", "x^{2}", "aBcD", "Ã©", "∑", "字", "😀", " "]), max_size=60
    )
)
def test_valid_utf8_is_never_taken_for_something_else(pieces):
    text = "text: some words first\n" + "".join(pieces)
    assert decode(text.encode(), "a") == text


@pytest.mark.parametrize(
    "second_line",
    [
        "Сегодня утром банкомат не вернул мою карту".encode("cp1251"),
        "今朝、カードが戻ってきませんでした".encode("cp932"),
        "今天早上取款机没有退还我的银行卡".encode("gbk"),
        "café ".encode() + "café".encode("cp1252"),
    ],
)
def test_other_or_mixed_encodings_are_refused_with_their_line(second_line):
    with pytest.raises(InputError, match="a, line 2: this is not UTF-8"):
        decode(b"plain\n" + second_line + b"\n" + PLAIN.encode(), "a")
