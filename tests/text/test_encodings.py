"""Bytes become the text that was saved, or a message."""

import random

import pytest

from hybrid import HybridError
from hybrid.text.files import read_texts

RUSSIAN = ["Сегодня утром в городе шёл сильный дождь.", "Мы остались дома и читали старые письма."]
FRENCH = ["Le marché ouvre à sept heures, même en été.", "Nous y achetons des pêches et du fromage."]
POLISH = ["Wczoraj poszliśmy nad rzekę, żeby łowić ryby.", "Słońce świeciło mocno, a woda była ciepła."]
CHINESE = ["今天早上城里下了很大的雨，我们没有出门。", "大家在家里读书，一直到晚上才休息。"]
JAPANESE = ["今朝は町で強い雨が降っていました。", "私たちは家で古い手紙を読みました。"]
SAVED = [
    ("cp1251", RUSSIAN),
    ("koi8-r", RUSSIAN),
    ("cp1252", FRENCH),
    ("cp1252", ["A café."]),
    ("cp1252", ["It’s £5."]),
    ("cp1250", POLISH),
    ("iso8859-2", POLISH),
    ("cp1250", ["Včera jsme šli k řece chytat ryby.", "Děti si hrály na břehu až do večera."]),
    ("gbk", CHINESE),
    ("shift_jis", JAPANESE),
    ("euc-jp", JAPANESE),
    ("cp949", ["오늘 아침 도시에 비가 많이 내렸습니다.", "우리는 집에서 오래된 편지를 읽었습니다."]),
    ("utf-8", CHINESE),
    ("utf-16-le", RUSSIAN),
    ("utf-16-be", FRENCH),
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.txt").write_bytes(content)
        return list(read_texts(tmp_path / "a.txt"))

    return read


@pytest.mark.parametrize(("encoding", "texts"), SAVED)
def test_a_file_gives_the_text_that_was_saved(read, caplog, encoding, texts):
    for lines in texts, ["A long preface comes first."] * 1000 + texts:
        assert read("\r\n".join(lines).encode(encoding)) == lines
    assert not caplog.text


@pytest.mark.parametrize(("encoding", "texts"), [("utf-8", FRENCH), ("utf-8", ["ok", "failed"]), ("cp1251", RUSSIAN)])
def test_colour_codes_are_text(read, encoding, texts):
    coloured = [f"\x1b[31m{text}\x1b[0m" for text in texts]
    assert read("\n".join(coloured).encode(encoding)) == coloured


@pytest.mark.parametrize("texts", [FRENCH, RUSSIAN, POLISH, CHINESE, ["One café", "and no more"]])
def test_utf8_with_a_stray_byte_is_refused_by_its_line(read, texts):
    draw = random.Random(0)
    for _ in range(20):
        at, stray = draw.randrange(len(texts[1])), bytes([draw.randrange(0x80, 0x100)])
        content = f"{texts[0]}\n{texts[1][:at]}".encode() + stray + f"{texts[1][at:]}\n".encode()
        with pytest.raises(HybridError, match="is UTF-8, but for a stray byte in line 2"):
            read(content)
