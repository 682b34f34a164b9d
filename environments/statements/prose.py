"""Splitting what people wrote into whole sentences, without markup and without references to issues, people or commits.

A reference is cut out only where the sentence stands without it: in brackets, or at either end. A sentence that has one
in its middle is dropped whole.
"""

import re
from collections.abc import Collection, Iterator

_GAP = "\0"
"""Stands where a reference was."""
_ROLES = "issues?|pr|pull|user|gh|commit|ghsa|cve|ticket|bug|ghuser|ghpull|ghissue"
_REFERENCE = re.compile(
    rf"(?i)\[[#!@][\w-]+\](\(\S*\))?|\[\d+\]\(\S*\)|[:{{]({_ROLES})[:}}]`[^`]*`|`#?\d+ ?<http[^>]*>`_+"
    r"|([\w-]+/[\w.-]+#|(?<![\w&])#|\bissue ?#?|\bpr ?#?|\bgh-)\d+\b"
    r"|<?https?://[^\s)>`]*[^\s)>`.,;]>?(?![^\s`]*`)|\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{7,40}\b"
)
_LABELLED_LINK = re.compile(r"\[([^\]]+)\]\((?:http\S*|\S+\.(?:md|rst|html)\S*)\)|`([^`<]+?) ?<http[^>]*>`_+")
_MENTION = re.compile(r"(?<![\w`])@([\w-]+)")
_ROLE = re.compile(r"(?::[\w:.-]+:|\{[\w:.-]+\})`[~!.]*([^`<]+?)(?: ?<[^`>]*>)?`")
_LEAD_IN = (
    r"(?:(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|see|refs?|related|reported|contributed|patch|thanks|issues?|bug|also"
    r"|pull|request|pr|as|in|to|by|for|from|and|of|via)\b[\s:]*)*"
)
_REFERENCES = rf"(?:{_LEAD_IN}{_GAP}[\s,;&]*)++"
_IN_BRACKETS = re.compile(rf"\s*(\([^()]*{_GAP}[^()]*\)|\[[^\[\]]*{_GAP}[^\[\]]*\])")
_AT_THE_START = re.compile(rf"(?i)^{_REFERENCES}(?:[-:.]+\s*|(?-i:(?=[A-Z]))|$)")
_AT_THE_END = re.compile(rf"(?i)[\s,;:-]*(?<!\w){_REFERENCES}(?=[.!]?$)")
_NEEDS_AN_OBJECT = re.compile(
    r"(?i)\b(a|an|the|is|was|are|with|to|by|of|from|since|after|before|at|on|than|like|e\.g\.|introduced)$"
)
_SENTENCE_END = re.compile(r"""(?<=[.!?])["')]?\s+(?=[^a-z])(?!\d+[(:])""")
"""Not before the volume of a journal, as in "Comput. 4(4):507"."""
_ABBREVIATION = re.compile(r"(?i)(\b(e\.g|i\.e|eg|ie|cf|vs|viz|approx|incl|resp|no|fig|w\.r\.t|a\.k\.a|[a-z])|\.\.)\.$")
_BULLET = re.compile(r"\s*([-*+]|\d+[.)])\s+")
_UNMARKED_ITEM = re.compile(r"[A-Z][a-z]+ .*[^.,]")
"""If every line of a paragraph looks like this, each is a remark of its own."""
_CODE_LINE = re.compile(
    r"\s*(>>>|\$ |Traceback|def |class \w+[(:]|import \w+$|from \S+ import |[\w.]+ = |[\w.]+\(.*\)$)"
)


def paragraphs(text: str) -> Iterator[str]:
    """Yield each paragraph and each item of a list on one line. Code is left out, since nobody has run it."""
    text = re.sub(r"(?ms)^\s*(```|~~~).*?(^\s*\1|\Z)", "\n", text)
    for block in re.split(r"\n\s*\n", text):
        lines = block.strip("\n").splitlines()
        is_indented = all(line.startswith(("    ", "\t")) for line in lines)
        if is_indented and not _BULLET.match(block):
            continue
        items: list[str] = []
        is_list = all(map(_UNMARKED_ITEM.fullmatch, lines))
        for line in lines:
            if _CODE_LINE.match(line):
                if items and _NEEDS_AN_OBJECT.search(items[-1].rstrip()):
                    items[-1] += ":"  # The sentence runs into the code, and is not whole without it.
                break
            if bullet := _BULLET.match(line):
                items.append(line[bullet.end() :])
            elif is_list:
                items.append(line)
            else:
                items[-1:] = [" ".join([*items[-1:], line])]
        yield from (" ".join(item.split()) for item in items)


def sentences(paragraph: str, code_names: Collection[str] = ()) -> Iterator[str]:
    """Yield a paragraph's sentences that are whole without their references. `@` before a code name is a decorator."""
    text = " ".join(paragraph.replace(_GAP, "").replace("``", "`").split())
    text = _REFERENCE.sub(_GAP, _without_link_targets(text))
    text = _MENTION.sub(lambda mention: mention[0] if mention[1] in code_names else _GAP, text)
    for sentence in _split(_IN_BRACKETS.sub("", _ROLE.sub(r"`\1`", text))):
        whole = _AT_THE_END.sub("", _AT_THE_START.sub("", sentence)).strip()
        is_broken = _GAP in whole or (whole != sentence and _NEEDS_AN_OBJECT.search(whole.rstrip(".!")))
        # One that ends in a colon leads to code or a list, which is not shown with it.
        if not is_broken and len(whole.split()) > 1 and not whole.endswith(":") and _is_closed(whole):
            yield whole


def _without_link_targets(text: str) -> str:
    """Replace each link that has words of its own by those words."""
    return _LABELLED_LINK.sub(lambda link: link[0] if _REFERENCE.fullmatch(link[0]) else link[1] or link[2], text)


def _split(text: str) -> Iterator[str]:
    """Split text at the ends of its sentences, which are not after an abbreviation or inside brackets or backticks."""
    start = 0
    for gap in _SENTENCE_END.finditer(text):
        sentence = text[start : gap.end()].strip()
        if _is_closed(sentence) and not _ABBREVIATION.search(sentence):
            yield sentence
            start = gap.end()
    yield text[start:].strip()


def _is_closed(text: str) -> bool:
    """Tell whether every bracket and backtick that a text opens is closed."""
    outside_code = re.sub(r"`[^`]*`", "", text)
    return "`" not in outside_code and outside_code.count("(") <= outside_code.count(")")


def as_sentence(text: str) -> str:
    """Give a text a capital letter, unless it starts with code, and a full stop."""
    first_word = text.split()[0]
    if first_word.isalpha() and first_word.islower():
        text = text[0].upper() + text[1:]
    return text if re.search(r"""[.!?]["')]?$""", text) else f"{text}."
