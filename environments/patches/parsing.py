"""Reading a patch's text into sections and hunks, as git, diff, a mail or a model wrote it. Pure.

A hunk is the lines that stand under its header. The header's counts only tell it from prose that follows, so a wrong
count never costs a line.
"""

import codecs
import io
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

_HUNK = re.compile(rb"@@ ?-(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? ?@@")
_NEW_COMMIT = re.compile(rb"(?:From|commit) [0-9a-f]{40}")
_GIT_FIELD = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) "
)
# The form that OpenAI's models write, with no line numbers.
_ENVELOPE = re.compile(rb"\*\*\* (Add|Update|Delete) File: ")
_OTHER_FORMAT = re.compile(rb"\*{15}\r?\n|diff --(cc|combined) |@@@ ")
_QUOTED = rb'"(?:[^"\\]|\\.)*+"'
_TIME = re.compile(rb"\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d)")
_EPOCH = re.compile(rb"(?:1970-01-01|1969-12-31) \d\d:\d\d:00(?:\.0+)?(?: [-+]|$)|Thu Jan  1 00:00:00 1970")
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_ONLY_IN = re.compile(rb"Only in ([^:]+): (\S+)\r?\n")
_WRAPPING = re.compile(
    rb" *(```|~~~)|</\w+>|EOF\s|\*\*\* End |Index: |Only in |Binary files |diff |[0-9a-f]{7,40} | \S+ +\| +(\d|Bin)"
)
_COMMENT = re.compile(rb"""\s*(#|//|("{3}|'{3}).*\2\s*$|$)""")
# No sentence is an assignment, a call, a decorator, a statement with a keyword, or a line that opens or closes a block.
_CODE = re.compile(
    rb"[\w.]+(\[.*\])?(, ?[\w.]+)*(: [\w.]+(\[.*\])?)? ?[-+*/|&%:]{0,2}=[^=].*(?<![a-z]\.)|[\w.]+\((.*[(),;])?"
    rb"|@[\w.]+(\(.*)?|(raise|import|return|assert|del|yield|await|global|throw)( .*(?<!\.))?|pass|break|continue"
    rb"|from \S+ import .*|(def|class|async|if|elif|else|for .* in|while|with|try|except|finally)\b.*[:(,]"
    rb"|(const|let|var) \w+ = .*|.*([{(\[]|\);)|[)\]}]+[,;:]?|\d+ ?[/%*]+ ?\w+|[a-z]*_\w+"
)
_RULE, _BULLET = re.compile(rb"(-- ?|-{3,})\r?\n"), re.compile(rb"- (?!\* )\S")
_BLANK = (b"\n", b"\r\n")
_LONGEST_HEADER, _LONGEST_CODE = 5000, 200


class PatchError(Exception):
    """The patch is malformed, or does not fit the tree."""


def malformed(cause: str) -> PatchError:
    return PatchError(f"the patch is malformed: {cause}")


class Hunk(NamedTuple):
    line: int
    """Where it stands in the patch, for messages."""
    start: int | None
    """The index of the old line at which its header says that it begins."""
    lines: list[bytes]
    """Each begins with a space, `+`, `-` or a backslash, unless it is blank."""
    is_counted: bool
    """Its header's counts are right, but for context that is missing at the end."""
    ends_patch: bool
    """If so, its last line may have lost white space."""
    anchors: tuple[bytes, ...] = ()
    """The lines that it stands below, outermost first, which a header may give in place of numbers."""


@dataclass
class FileSection:
    """What a patch says about one file. The names are as written, and `None` where there is no such file."""

    old: str | None
    new: str | None
    commit: int
    """How many mails or commits began before it."""
    is_crlf: bool
    """Its header ends in CRLF, so an editor has changed the patch's line endings."""
    size: int = 0
    fields: dict[str, str] = field(default_factory=dict)
    """Git's extended headers."""
    creates: bool = False
    deletes: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    binary: list[bytes] | None = None
    """The lines of a binary patch. None at all where the diff only says that the files differ."""
    flaw: str = ""
    """Why it is malformed. That fails the patch only if the file counts."""
    is_mention: bool = False
    """`diff -r` found the file or folder on one side only, and left out its content."""

    @property
    def verb(self) -> str:
        """`rename`, `copy` or nothing."""
        return next((verb for verb in ("rename", "copy") if self.fields.keys() >= {f"{verb} from", f"{verb} to"}), "")

    @property
    def only_adds(self) -> bool:
        """It may be a new file though no header says so."""
        return (
            len(self.hunks) == 1
            and self.hunks[0].start == 0
            and all(line[:1] not in b" -" for line in self.hunks[0].lines)
        )


def read_sections(patch: bytes) -> list[FileSection]:
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if re.search(rb"^\x1b\[[\d;]*m(diff|---) ", patch, re.M):
        patch = _COLOUR.sub(b"", patch)
    return _PatchParser(io.BytesIO(patch).readlines()).sections()


class _PatchParser:
    def __init__(self, lines: list[bytes]) -> None:
        if lines and not lines[-1].endswith(b"\n"):
            is_crlf = len(lines) > 1 and lines[-2].endswith(b"\r\n") and not lines[-1].endswith(b"\r")
            lines[-1] += b"\r\n" if is_crlf else b"\n"
        self._lines, self._at, self._commit = lines, 0, 0

    def sections(self) -> list[FileSection]:
        found = []
        while line := self._peek():
            first = self._at
            if section := self._header():
                self._hunks(section, self._lines[self._at - 1].startswith((b"+++ ", b"*** Add ")))
                section.size = sum(map(len, self._lines[first : self._at]))
                found.append(section)
            elif _ONLY_IN.match(line):
                name = _name(self._take(8).replace(b": ", b"/", 1))
                flaw = f"line {first + 1} names a file and leaves out its content; make it with `diff -ruN`"
                found.append(FileSection(None, name, self._commit, False, creates=True, flaw=flaw, is_mention=True))
            elif _OTHER_FORMAT.match(line):
                raise malformed(f"line {first + 1} is of a context or a merge diff; make it with `diff -u`")
            elif line.startswith(b"@@"):
                raise malformed(f"the hunk at line {first + 1} has no `---` and `+++` lines that name its file")
            else:
                self._commit += bool(_NEW_COMMIT.match(line))
                self._at += 1
        return found

    def _peek(self, ahead: int = 0) -> bytes:
        return self._lines[self._at + ahead] if self._at + ahead < len(self._lines) else b""

    def _take(self, prefix: int = 0) -> bytes:
        if len(line := self._peek()) > _LONGEST_HEADER:
            raise malformed(f"line {self._at + 1} is too long for a header")
        self._at += 1
        return line[prefix:].rstrip(b"\r\n")

    def _names_files(self, ahead: int = 0) -> bool:
        return self._peek(ahead).startswith(b"--- ") and self._peek(ahead + 1).startswith(b"+++ ")

    def _header(self) -> FileSection | None:
        line = self._peek()
        if not (line.startswith(b"diff --git ") or self._names_files() or _ENVELOPE.match(line)):
            return None
        section = FileSection(None, None, self._commit, line.endswith(b"\r\n"))
        if envelope := _ENVELOPE.match(line):
            section.old = section.new = _name(self._take(envelope.end()))
            section.creates, section.deletes = envelope[1] == b"Add", envelope[1] == b"Delete"
            if self._peek().startswith(b"*** Move to: "):
                section.fields = {"rename from": section.old, "rename to": _name(self._take(13))}
            if self._peek()[:1] in (b"+", b"-", b" "):
                section.hunks.append(self._hunk(section, b""))
            return section
        if line.startswith(b"diff --git "):
            self._git_header(section)
        if self._names_files() and not self._begins_another(section):
            (old, old_time), (new, new_time) = (_name_and_time(self._take(4)) for _ in range(2))
            section.creates |= old is None or bool(_EPOCH.match(old_time) and self._peek().startswith(b"@@ -0,0 "))
            section.deletes |= new is None or bool(_EPOCH.match(new_time) and b" +0,0 @@" in self._peek())
            section.old, section.new = old or section.old, new or section.new
        return section

    def _git_header(self, section: FileSection) -> None:
        section.old, section.new = _two_names(self._take(11))
        while found := _GIT_FIELD.match(self._peek()):
            section.fields[found[1].decode()] = _name(self._take(found.end()))
        section.creates, section.deletes = "new file mode" in section.fields, "deleted file mode" in section.fields
        if self._peek().startswith(b"Binary files "):
            section.binary, self._at = [], self._at + 1
        elif self._peek().startswith(b"GIT binary patch"):
            section.binary, self._at = [], self._at + 1
            while self._peek().strip():  # What follows the blank line undoes it.
                section.binary.append(self._take())
        else:
            self._skip_blanks()

    def _begins_another(self, section: FileSection) -> bool:
        """A section of git's may be whole without `---` and `+++` lines, so that the next ones are another file's."""
        if section.binary is not None or not section.fields.keys() - {"index"}:
            return section.binary is not None
        ours = section.old, section.new, section.fields.get("rename to"), section.fields.get("copy to")
        theirs = [_name_and_time(self._peek(ahead)[4:].rstrip(b"\r\n"))[0] for ahead in (0, 1)]
        first, second = ({re.sub("^[ab]/", "", name) for name in names if name} for names in (ours, theirs))
        return first.isdisjoint(second)

    def _skip_blanks(self) -> None:
        while self._peek() in _BLANK:
            self._at += 1

    def _hunks(self, section: FileSection, expects_lines: bool) -> None:
        expects_lines &= self._peek() not in _BLANK
        self._skip_blanks()
        if not section.hunks and section.binary is None and self._is_content(expects_lines):
            section.flaw = f"line {self._at + 1} is in no hunk; a hunk begins with `@@`"
            section.hunks.append(self._hunk(section, b""))
        anchors = list[bytes]()
        while self._peek().startswith(b"@@"):
            header, self._at = self._peek(), self._at + 1
            anchors += filter(None, [b"" if _HUNK.match(header) else header.rpartition(b"@@")[2].strip()])
            section.hunks.append(hunk := self._hunk(section, header))
            if hunk.lines:
                section.hunks[-1], anchors = hunk._replace(anchors=tuple(anchors)), []

    def _is_content(self, is_expected: bool) -> bool:
        """Whether what follows a header is meant for its file, though no hunk has begun."""
        line = self._peek()
        if not line or self._names_files() or _RULE.match(line) or _WRAPPING.match(line) or self._ends_hunk(line):
            return False
        return is_expected or line[:1] in b"+-" or line.lstrip().startswith(b"@@") or _is_code(line)

    def _hunk(self, section: FileSection, header: bytes) -> Hunk:
        """Takes everything up to the next header."""
        first, numbers = self._at, _HUNK.match(header)
        start, old_count, new_count = (int(number or 1) for number in numbers.groups()) if numbers else (0, -1, -1)
        old, new, counted = old_count, new_count, None
        while (line := self._peek()) and not self._ends_hunk(line):
            self._at += 1
            if line[:1] == b"\\":
                counted = self._at if counted == self._at - 1 else counted
            elif line[:1] in b" +-" or line in _BLANK:
                old, new = old - (line[:1] != b"+"), new - (line[:1] != b"-")
                counted = self._at if old == new == 0 else counted
            else:
                old = new = -1
        lines = self._lines[first : self._at]
        body = _body(
            lines, None if counted is None else counted - first, section.creates or (start, old_count) == (0, 0)
        )
        missing = old_count - sum(line[:1] not in b"+\\" for line in body)
        is_counted = bool(numbers) and 0 <= missing == new_count - sum(line[:1] not in b"-\\" for line in body)
        if numbers and counted is None and not any(line[:1] in b"+-" for line in body):
            section.flaw = f"the hunk at line {first} is cut short"
        ends_patch = not self._peek() and not any(map(bytes.strip, lines[len(body) :]))
        return Hunk(first, start - bool(old_count) if numbers else None, body, is_counted, ends_patch)

    def _ends_hunk(self, line: bytes) -> bool:
        if line.startswith(b"--- "):  # It may also remove a comment of SQL or Lua.
            return self._names_files() and self._peek(2).startswith(b"@@")
        if line[:1] in b" +-":
            return False
        return line.startswith((b"@@", b"diff --git ")) or any(
            header.match(line) for header in (_NEW_COMMIT, _ENVELOPE, _OTHER_FORMAT, _ONLY_IN)
        )


def _body(lines: list[bytes], counted: int | None, is_new: bool) -> list[bytes]:
    """The hunk without the prose or the signature after it. `counted` is its length, if its header's counts fit.

    It runs to the last line that may be a change. A line in it with no mark is context, and has to be in the file.
    """
    end, in_prose = counted or 0, False
    for index in range(end, len(lines)):
        line, following = lines[index], b"".join(lines[index + 1 : index + 2])
        if line[:1] not in b" +-\\":
            in_prose |= counted is not None or line not in _BLANK
        elif _RULE.match(line) and (
            in_prose or following[:1].isdigit() or (index == counted and line.rstrip(b"\r\n") in (b"-- ", b"---"))
        ):
            in_prose = True
        elif line[:1] in b"+-" and not (in_prose and _BULLET.match(line)):
            end, in_prose = index + 1, False
    if end != counted or is_new:
        # Up to the first line that is plainly not the hunk's.
        is_loose = end != counted
        while end < len(lines) and _continues(lines, end, is_loose):
            end += 1
        while end > (counted or 0) and lines[end - 1] in _BLANK:
            end -= 1
    end = _past_unmarked_code(lines, end)
    return [line if line[:1] in b" +-\\" or line in _BLANK else b" " + line for line in lines[:end]]


def _past_unmarked_code(lines: list[bytes], end: int) -> int:
    """Code after a hunk's last change is context, or else it has lost its `+` and the hunk must not fit."""
    if not end or lines[end - 1][:1] not in b"+-":
        return end
    index = next((index for index in range(end, len(lines)) if not _COMMENT.match(lines[index][:_LONGEST_CODE])), None)
    if index is None or _WRAPPING.match(lines[index]):
        return end
    goes_on = lines[index][:1] in b" \t" and all(map(bytes.strip, lines[end:index]))
    return index + 1 if goes_on or _is_code(lines[index]) else end


def _is_code(line: bytes) -> bool:
    return bool(_CODE.fullmatch(line[:_LONGEST_CODE].partition(b" #")[0].strip()))


def _continues(lines: list[bytes], index: int, is_loose: bool) -> bool:
    line = lines[index]
    if not is_loose:  # After a new file's last line, what begins like code and not like a sentence lost its `+`.
        return bool(re.match(rb"[ \t]+\S|[a-z_]", line)) and not _WRAPPING.match(line)
    if line[:1] in b" \\" or line in _BLANK:
        return True
    return line[:1] not in b"+-" and not (index and lines[index - 1] in _BLANK) and not _WRAPPING.match(line)


def _name(text: bytes) -> str:
    text = text.strip(b"\t")
    try:
        return os.fsdecode(codecs.escape_decode(text[1:-1])[0] if re.fullmatch(_QUOTED, text) else text)
    except ValueError:
        raise malformed("a file's name has a bad escape") from None


def _name_and_time(text: bytes) -> tuple[str | None, bytes]:
    name, *time = _TIME.split(text, maxsplit=1)
    name = name if time else name.strip()
    return None if name in (b"/dev/null", b"a/dev/null", b"b/dev/null", b"nul") else _name(name), b"".join(time)


def _two_names(text: bytes) -> tuple[str, str]:
    """Git does not quote a space, so a line with several is split into two names that have as many each."""
    if found := re.fullmatch(rb"(%b) (.*)" % _QUOTED, text) or re.fullmatch(rb'([^"]*) (%b)' % _QUOTED, text):
        return _name(found[1]), _name(found[2])
    words = text.split(b" ")
    return _name(b" ".join(words[: len(words) // 2])), _name(b" ".join(words[len(words) // 2 :]))
