"""Which of CUDA's errors a message passes on, whether by its words, its name or its number.

scripts/refresh_cuda_errors.py writes the table. Each line is `NUMBER<TAB>NAME<TAB>WORDS`.
"""

import functools
import re

from torchsmith.diagnose import rules

TABLE = rules.FOLDER / "cuda-errors.tsv"
_ABOUT_CUDA = re.compile(r"cuda|\bhip|\bgpu|\bptx|\.cu\b|kernel")
_NAME = re.compile(r"(?:cuda|hip)_?error_?([a-z_]+)")
_NUMBER = re.compile(r"\bcuda[\w ]{0,30}?(?:error|fail\w+|returned)(?: code)?[ :=(#]+(\d+)\b(?![.:]\d)")
_DRIVERS_NAMES = {"nobinaryforgpu": "NoKernelImageForDevice", "invalidimage": "InvalidKernelImage"}
# CUDA 10.1 renumbered its errors, and these numbers have had no other use since.
_OLD_NUMBERS = {"8": "InvalidDeviceFunction", "30": "Unknown", "38": "NoDevice", "48": "NoKernelImageForDevice"}


def read(message: str) -> str:
    """The runtime's name for it, without `cudaError`."""
    text = message[:600].lower()
    if not _ABOUT_CUDA.search(text):
        return ""
    by_words, by_name, by_number = _table()
    said = [
        *(by_name.get(name.replace("_", "")) for name in _NAME.findall(text)),
        *(name for words, name in by_words.items() if words in text),
        *(by_number.get(number) for number in _NUMBER.findall(text)),
    ]
    return next(filter(None, said), "")


@functools.cache
def _table() -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    rows = [line.split("\t") for line in TABLE.read_text().splitlines()[1:]]
    longest_first = sorted(rows, key=lambda row: (len(row[2]), int(row[0])), reverse=True)  # Some hold others' words.
    return (
        {words.lower(): name for _, name, words in longest_first},
        {name.lower(): name for _, name, _ in rows} | _DRIVERS_NAMES,
        {number: name for number, name, _ in rows} | _OLD_NUMBERS,
    )
