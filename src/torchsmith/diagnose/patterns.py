"""The small language in which the data describes a line.

Text matches itself, with any run of blanks for a space and either kind of quote for a quote. `{name}` captures a
word, `{name:regex}` captures what the regex matches, `{:regex}` matches without capturing, and `{...}` skips ahead.
Unlike a plain regex, a pattern tells which words a line must hold, and that is what makes a scan fast.
"""

import functools
import re
from dataclasses import dataclass

_HOLE = re.compile(r"\{(\.\.\.|\w*)(?::([^{}]*))?\}")
_RUN = re.compile(r"(\\S|\[\^[^]]+\])[+*][^|]*$")
_CHOICE = re.compile(r"\{:([\w :]+(?:\|[\w :]+)+)\}")


@dataclass(frozen=True, eq=False)
class Pattern:
    source: str
    words: frozenset[bytes]
    tokens: frozenset[bytes]  # what stands between two blanks, which the words of a file's name do not
    anchors: tuple[bytes, ...]  # the stretches that appear letter for letter, the longest first
    opening: str  # its first fixed text, unless only certain words may stand before that

    @functools.cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source)


@functools.cache
def compile_pattern(text: str) -> tuple[Pattern, ...]:
    """One pattern for each choice among plain words, so that each has words to look for."""
    if choice := _CHOICE.search(text):
        options = (text[: choice.start()] + words + text[choice.end() :] for words in choice[1].split("|"))
        return tuple(pattern for option in options for pattern in compile_pattern(option))
    regex, literals, position = "", [], 0
    for hole in [*_HOLE.finditer(text), None]:
        literal = text[position : hole.start() if hole else None]
        literals.append(literal)
        regex += re.sub(r"['\"]", "['\"]", r"\s+".join(map(re.escape, literal.split(" "))))
        if hole:
            name, body = hole[1], hole[2] or r"""[^\s'"]+"""
            if not regex and name != "..." and (run := _RUN.match(body)):
                regex = f"(?<!{run[1]})"  # Or the search would try every letter of a long path as the start.
            regex += ".*?" if name == "..." else f"(?P<{name}>{body})" if name else f"(?:{body})"
            position = hole.end()
    fixed = "\0".join(literals).encode()
    # Letters that touch a hole may be only part of a word.
    words = re.findall(rb"(?<![A-Za-z\0])[A-Za-z]+(?![A-Za-z\0])", fixed)
    tokens = re.findall(rb"(?<= )[^ '\"\0]+(?= )", fixed)
    anchors = sorted(re.split(rb"[ '\"\0]", fixed), key=len, reverse=True)
    if len(anchors[0]) < 3:
        raise ValueError(f"too little fixed text in the pattern {text!r}")
    opening = re.sub(r"^\{\w+\}", "", text).partition("{")[0]
    return (Pattern(regex, frozenset(words), frozenset(tokens), tuple(filter(None, anchors)), opening),)
