"""Decides where a hunk ends and the prose, signature or Markdown fence after it begins.

A line that may be a change is never dropped. A line in doubt stays in the hunk as context, so the hunk fails to apply
if the file does not have it. That is better than grading a patch that lost a line.
"""

import re

BLANK_LINES = (b"\n", b"\r\n")
WRAPPER_LINE = re.compile(
    rb" *(```|~~~)|</\w+>|EOF\s|\*\*\* End |Index: |Only in |Binary files |diff |[0-9a-f]{7,40} | \S+ +\| +(\d|Bin)"
)
"""What surrounds a patch: a fence, a closing tag, the end of a here-document, or a line of a tool's summary."""
SEPARATOR_LINE = re.compile(rb"(-- ?|-{3,})\r?\n")
"""A horizontal rule, or the line above a mail's signature."""
_BULLET = re.compile(rb"- (?!\* )\S")
_COMMENT_OR_BLANK = re.compile(rb"""\s*(#|//|("{3}|'{3}).*\2\s*$|$)""")
# No sentence is an assignment, a call, a decorator, a statement with a keyword, or a line that opens or closes a block.
_CODE = re.compile(
    rb"[\w.]+(\[.*\])?(, ?[\w.]+)*(: [\w.]+(\[.*\])?)? ?[-+*/|&%:]{0,2}=[^=].*(?<![a-z]\.)|[\w.]+\((.*[(),;])?"
    rb"|@[\w.]+(\(.*)?|(raise|import|return|assert|del|yield|await|global|throw)( .*(?<!\.))?|pass|break|continue"
    rb"|from \S+ import .*|(def|class|async|if|elif|else|for .* in|while|with|try|except|finally)\b.*[:(,]"
    rb"|(const|let|var) \w+ = .*|.*([{(\[]|\);)|[)\]}]+[,;:]?|\d+ ?[/%*]+ ?\w+|[a-z]*_\w+"
)
_MAX_CODE_LENGTH = 200


def hunk_body(lines: list[bytes], counted: int | None, is_new_file: bool) -> list[bytes]:
    """Return the lines of a hunk, given all the lines between its header and the next header.

    `counted` is the hunk's length by the counts in its header, or None if those fit no length. The hunk runs at least
    to the last line that may be a change. A line in it that has no mark becomes context.
    """
    end = _end_of_changes(lines, counted)
    is_miscounted = end != counted
    if is_miscounted or is_new_file:
        continues = _may_be_context if is_miscounted else _may_have_lost_its_plus
        while end < len(lines) and continues(lines, end):
            end += 1
        while end > (counted or 0) and lines[end - 1] in BLANK_LINES:
            end -= 1
    end = _past_unmarked_code(lines, end)
    return [line if line[:1] in b" +-\\" or line in BLANK_LINES else b" " + line for line in lines[:end]]


def looks_like_code(line: bytes) -> bool:
    """Tell whether a line is code in some language, and not a sentence."""
    return bool(_CODE.fullmatch(line[:_MAX_CODE_LENGTH].partition(b" #")[0].strip()))


def _end_of_changes(lines: list[bytes], counted: int | None) -> int:
    """Return the index after the last line that adds or removes something, and at least `counted`.

    In prose, a line that starts with a dash is a bullet or a separator, and not a removal.
    """
    end = counted or 0
    in_prose = False
    for index in range(end, len(lines)):
        line = lines[index]
        if line[:1] not in b" +-\\":
            in_prose |= counted is not None or line not in BLANK_LINES
        elif SEPARATOR_LINE.match(line) and (in_prose or _begins_signature(lines, index, counted)):
            in_prose = True
        elif line[:1] in b"+-" and not (in_prose and _BULLET.match(line)):
            end = index + 1
            in_prose = False
    return end


def _begins_signature(lines: list[bytes], index: int, counted: int | None) -> bool:
    """Tell whether a separator has git's version below it, or stands right where the hunk's counts end."""
    if index + 1 < len(lines) and lines[index + 1][:1].isdigit():
        return True
    return index == counted and lines[index].rstrip(b"\r\n") in (b"-- ", b"---")


def _may_be_context(lines: list[bytes], index: int) -> bool:
    """Tell whether a line after a hunk's last change may still be its context, and is not a new paragraph."""
    line = lines[index]
    if line[:1] in b" \\" or line in BLANK_LINES:
        return True
    follows_a_blank = index > 0 and lines[index - 1] in BLANK_LINES
    return line[:1] not in b"+-" and not follows_a_blank and not WRAPPER_LINE.match(line)


def _may_have_lost_its_plus(lines: list[bytes], index: int) -> bool:
    """Tell whether a line after a new file's last line begins like code, and not like a sentence."""
    return bool(re.match(rb"[ \t]+\S|[a-z_]", lines[index])) and not WRAPPER_LINE.match(lines[index])


def _past_unmarked_code(lines: list[bytes], end: int) -> int:
    """Move `end` past the next line of code after a hunk's last change.

    Either that line is context, or it has lost its `+` and the hunk must not apply.
    """
    if not end or lines[end - 1][:1] not in b"+-":
        return end
    for index in range(end, len(lines)):
        line = lines[index]
        if _COMMENT_OR_BLANK.match(line[:_MAX_CODE_LENGTH]):
            continue
        if WRAPPER_LINE.match(line):
            return end
        continues_the_block = line[:1] in b" \t" and all(map(bytes.strip, lines[end:index]))
        return index + 1 if continues_the_block or looks_like_code(line) else end
    return end
