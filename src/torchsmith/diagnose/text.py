"""A log's bytes as plain lines, a piece at a time, whatever wrapped, coloured or compressed them."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from torchsmith.core import files
from torchsmith.diagnose import wrapping

CHUNK = 512 << 10  # A larger one holds so many words that few patterns can be ruled out by them.
REACH = 1500  # How far from its anchor a pattern may extend.
_ESCAPE = "(?:\x1b|\\^\\[|\ufffd)" r"(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))"
_ESCAPES = re.compile(_ESCAPE.encode())
# A log that went through a web page has lost the escape character, and kept the rest of GCC's colours.
_BARE_COLOURS = re.compile(rb"\[(?:0[01](?:;3\d)?m|m\[K|K)")
_QUOTES = {"\u2018": b"'", "\u2019": b"'", "`": b"'", "\u201c": b'"', "\u201d": b'"', "\u00a0": b" ", "\0": b""}
# The GNU tools' words in Chinese, which is the commonest language of reports after English.
_TRANSLATED = {
    "没有那个文件或目录": b"No such file or directory",
    "没有规则可制作目标": b"No rule to make target ",
    "在此作用域中尚未声明": b" was not declared in this scope",
    "编译器内部错误": b"internal compiler error",
    "致命错误": b"fatal error",
    "错误\uff1a": b"error: ",
    "段错误": b"Segmentation fault",
    "非法指令": b"Illegal instruction",
    "无法打开共享对象文件": b"cannot open shared object file",
    "已杀死": b"Killed",
    "未找到命令": b"command not found",
    "\uff1a": b": ",
}
_WRAPPERS = (
    r">+",  # a quotation, Spack, Nix
    r"[\w.+-]+-\d[\w.+-]*>|[\w.+-]*torch[\w.+-]*>",  # Nix's name of the package
    r"#\d+ [\d.]+|\d+\.\d+|[a-z][\w-]+ +\|",  # Docker, Compose
    r"warning: [\w-]+@[\d.]+:",  # Cargo
    r"\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]?|\[?\d\d:\d\d:\d\d\]?|[A-Z][a-z]{2} +\d+ [\d:]{8}|\[ *\d+s\]",  # time stamps
    r"\([\w =]+ pid=\d+\)|(?!WARN)[A-Z]+ \d\d-\d\d [\d:]{8}(?: \[[\w.]+:\d+\])?",  # Ray, vLLM
    r"\[rank\d+\]:|\[std(?:err|out)\]|[E│](?= )",  # torchrun, uv, pytest, rattler-build
)
_PREFIX = re.compile(rf"(?:\s*(?:{'|'.join(_WRAPPERS)})\s)*")
_LINE_START = (
    r'Traceback \(most|File \\?"[^"]+", line \d|g?make(?:\[\d+\])?: \*\*\*|error: command |ninja: build stopped'
)
_RUN_TOGETHER = re.compile(rf"{_LINE_START}|\\n.{{0,300}}(?:[Ee]rror:|not found)")
_LOST_BREAK = re.compile(
    rf"\\n|(?<=\S)(?<!Error:)\s+(?={_LINE_START}|[\w.]{{1,80}}(?:Error|Exception): |ERROR: "
    r"|\S{1,300}(?::\d+|\(\d+\)): (?:fatal )?error: )"
)
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}


def printable(text: str) -> str:
    """Someone else's text, without anything that a terminal would obey."""
    if text.isprintable():
        return text
    plain = re.sub(_ESCAPE, "", text).replace("\t", " ")
    return "".join(letter for letter in plain if letter.isprintable() or letter == "\n")


def unwrapped(line: str) -> str:
    """The line as the tool itself printed it."""
    return _PREFIX.sub("", printable(line) + " ", count=1).strip()


def lines_in(line: str) -> list[str]:
    """A web page runs lines together, and a JSON log writes their ends as `\\n`."""
    return _LOST_BREAK.split(line.replace('\\"', '"')) if _RUN_TOGETHER.search(line) else [line]


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole lines of UTF-8, with plain quotes and without colours."""
    rest = b""
    for number, (block, later) in enumerate(itertools.pairwise(itertools.chain(_blocks(stream), [None]))):
        data = rest + (block or b"")
        cut = len(data) if later is None else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if cut and len(data) - cut < CHUNK:
            data, rest = data[:cut], data[cut:]
        else:
            rest = data[-REACH:]
        # Only a short log can have been copied from a terminal.
        is_short = number == 0 and later is None
        yield wrapping.rejoined(_normalise(data).decode()).encode() if is_short else _normalise(data)


def _normalise(data: bytes) -> bytes:
    if b"\r" in data:
        data = re.sub(rb"\r+\n?", b"\n", data)
    if b"\x1b" in data or (b"^" in data and b"^[" in data) or b"\xef" in data:  # One byte is far quicker to find.
        data = _ESCAPES.sub(b"", data)
    if b"[01m" in data:
        data = _BARE_COLOURS.sub(b"", data)
    for fancy, plain in (_QUOTES | _TRANSLATED).items():
        if fancy.encode()[:1] in data:
            data = data.replace(fancy.encode(), plain)
    return data


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    source: Any = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if source.peek(8).startswith(magic)), None)
    read = opener(source).read1 if opener else source.read
    decoder = None
    pending = b""
    with contextlib.suppress(EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile):  # Use what a cut-off file holds.
        while block := read(CHUNK):
            if decoder is None:
                if not (block := block.lstrip(b"\0")):  # A log that was emptied while in use starts with a hole.
                    continue
                decoder = codecs.getincrementaldecoder(files.encoding_of(block))("replace")
            pending += decoder.decode(block).encode()
            if len(pending) >= CHUNK // 2:
                yield pending
                pending = b""
    yield pending
