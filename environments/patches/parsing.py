"""Parses a patch's text into file sections and hunks, as git, diff, a mail or a model wrote it.

A hunk is the lines that stand under its header. The header's counts only tell it from prose that follows, so a wrong
count never costs a line.
"""

import codecs
import io
import os
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from swe_flywheel.environments.patches.hunk_extent import (
    BLANK_LINES,
    SEPARATOR_LINE,
    WRAPPER_LINE,
    hunk_body,
    looks_like_code,
)

_HUNK_HEADER = re.compile(rb"@@ ?-(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? ?@@")
_NEW_COMMIT = re.compile(rb"(?:From|commit) [0-9a-f]{40}")
_GIT_FIELD = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) "
)
# The form that OpenAI's models write, with no line numbers.
_ENVELOPE_HEADER = re.compile(rb"\*\*\* (Add|Update|Delete) File: ")
_OTHER_FORMAT = re.compile(rb"\*{15}\r?\n|diff --(cc|combined) |@@@ ")
_ONLY_IN = re.compile(rb"Only in ([^:]+): (\S+)\r?\n")
_QUOTED_NAME = rb'"(?:[^"\\]|\\.)*+"'
_BEFORE_TIME = re.compile(rb"\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d)")
_EPOCH = re.compile(rb"(?:1970-01-01|1969-12-31) \d\d:\d\d:00(?:\.0+)?(?: [-+]|$)|Thu Jan  1 00:00:00 1970")
"""`diff -N` gives this time to the side on which a file does not exist."""
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_NO_FILE = (b"/dev/null", b"a/dev/null", b"b/dev/null", b"nul")
_MAX_HEADER_LENGTH = 5000


class PatchError(Exception):
    """The patch is malformed, or does not fit the tree."""


def malformed(cause: str) -> PatchError:
    """Return the error to raise for a patch that could apply to no tree."""
    return PatchError(f"the patch is malformed: {cause}")


class Hunk(NamedTuple):
    """One block of changed lines with their context."""

    line: int
    """Where it stands in the patch, for messages."""
    start: int | None
    """The index of the old line at which its header says that it begins."""
    lines: list[bytes]
    """Each begins with a space, `+`, `-` or a backslash, unless it is blank."""
    is_counted: bool
    """Its header's counts are right, but for context that is missing at the end."""
    ends_patch: bool
    """Nothing follows it, so its last line may have lost white space."""
    anchors: tuple[bytes, ...] = ()
    """The lines that it stands below, outermost first, which a header may give in place of numbers."""

    @property
    def has_old_lines(self) -> bool:
        """Whether it has context or removes anything. A hunk without would fit any file."""
        return any(line[:1] in b" -" for line in self.lines)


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
    """Its bytes in the patch."""
    fields: dict[str, str] = field(default_factory=dict)
    """Git's extended headers, such as `new file mode`."""
    creates: bool = False
    deletes: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    binary: list[bytes] | None = None
    """The lines of a binary patch. Empty where the diff only says that the files differ, and `None` for text."""
    flaw: str = ""
    """Why it is malformed. That fails the patch only if the file is not ignored."""
    is_mention: bool = False
    """`diff -r` found the file or folder on one side only, and left out its content."""

    @property
    def move(self) -> Literal["rename", "copy"] | None:
        """Whether the section renames or copies its file."""
        if "rename from" in self.fields and "rename to" in self.fields:
            return "rename"
        if "copy from" in self.fields and "copy to" in self.fields:
            return "copy"
        return None

    @property
    def has_file_change(self) -> bool:
        """Whether git's headers say more than the file's hashes, as they do for a new mode or a new name."""
        return bool(self.fields.keys() - {"index"})

    @property
    def only_adds(self) -> bool:
        """Whether it only adds lines at the top, so that it may be a new file though no header says so."""
        return len(self.hunks) == 1 and self.hunks[0].start == 0 and not self.hunks[0].has_old_lines


def read_sections(patch: bytes) -> list[FileSection]:
    """Parse a patch, skipping any prose around its sections. Raise `PatchError` if it cannot be read."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if re.search(rb"^\x1b\[[\d;]*m(diff|---) ", patch, re.M):
        patch = _COLOUR.sub(b"", patch)
    lines = io.BytesIO(patch).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        is_crlf = len(lines) > 1 and lines[-2].endswith(b"\r\n") and not lines[-1].endswith(b"\r")
        lines[-1] += b"\r\n" if is_crlf else b"\n"
    return _PatchParser(lines).read_sections()


class _PatchParser:
    """A cursor over the lines of a patch. Its `_read` methods advance it."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._position = 0
        self._commit = 0

    def read_sections(self) -> list[FileSection]:
        """Read to the end of the patch."""
        sections = []
        while line := self._peek():
            first = self._position
            if section := self._read_header():
                self._read_hunks(section)
                section.size = sum(map(len, self._lines[first : self._position]))
                sections.append(section)
            elif _ONLY_IN.match(line):
                sections.append(self._read_mention())
            elif _OTHER_FORMAT.match(line):
                raise malformed(f"line {first + 1} is of a context or a merge diff; make it with `diff -u`")
            elif line.startswith(b"@@"):
                raise malformed(f"the hunk at line {first + 1} has no `---` and `+++` lines that name its file")
            else:
                if _NEW_COMMIT.match(line):
                    self._commit += 1
                self._position += 1
        return sections

    def _peek(self, ahead: int = 0) -> bytes:
        """Return a line without advancing. Past the end, it is empty."""
        index = self._position + ahead
        return self._lines[index] if index < len(self._lines) else b""

    def _read_header_line(self, prefix: bytes = b"") -> bytes:
        """Read a line that starts with `prefix`, and return the rest of it."""
        line = self._peek()
        if len(line) > _MAX_HEADER_LENGTH:
            raise malformed(f"line {self._position + 1} is too long for a header")
        self._position += 1
        return line.removeprefix(prefix).rstrip(b"\r\n")

    def _skip_blank_lines(self) -> None:
        while self._peek() in BLANK_LINES:
            self._position += 1

    def _at_file_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _read_mention(self) -> FileSection:
        """Read `Only in FOLDER: NAME`."""
        flaw = f"line {self._position + 1} names a file and leaves out its content; make it with `diff -ruN`"
        name = _decode_name(self._read_header_line(b"Only in ").replace(b": ", b"/", 1))
        return FileSection(None, name, self._commit, is_crlf=False, creates=True, flaw=flaw, is_mention=True)

    def _read_header(self) -> FileSection | None:
        """Read the lines that begin a section, if the cursor is at any."""
        line = self._peek()
        is_git = line.startswith(b"diff --git ")
        envelope = _ENVELOPE_HEADER.match(line)
        if not (is_git or envelope or self._at_file_names()):
            return None
        section = FileSection(None, None, self._commit, is_crlf=line.endswith(b"\r\n"))
        if envelope:
            self._read_envelope_header(section, envelope)
            return section
        if is_git:
            self._read_git_header(section)
        if self._at_file_names() and not self._names_another_file(section):
            self._read_file_names(section)
        return section

    def _read_envelope_header(self, section: FileSection, envelope: re.Match[bytes]) -> None:
        """Read `*** Update File: NAME` or the like, and the first hunk if that has no header."""
        section.old = section.new = _decode_name(self._read_header_line(envelope[0]))
        section.creates = envelope[1] == b"Add"
        section.deletes = envelope[1] == b"Delete"
        if self._peek().startswith(b"*** Move to: "):
            target = _decode_name(self._read_header_line(b"*** Move to: "))
            section.fields = {"rename from": section.old, "rename to": target}
        if self._peek().startswith((b"+", b"-", b" ")):
            section.hunks.append(self._read_hunk(section, header=b""))

    def _read_git_header(self, section: FileSection) -> None:
        """Read `diff --git`, its extended headers, and the content of a binary file."""
        section.old, section.new = _split_git_names(self._read_header_line(b"diff --git "))
        while header := _GIT_FIELD.match(self._peek()):
            section.fields[header[1].decode()] = _decode_name(self._read_header_line(header[0]))
        section.creates = "new file mode" in section.fields
        section.deletes = "deleted file mode" in section.fields
        if self._peek().startswith(b"Binary files "):
            self._position += 1
            section.binary = []
        elif self._peek().startswith(b"GIT binary patch"):
            self._position += 1
            section.binary = []
            while self._peek().strip():  # What follows the blank line is the reverse patch.
                section.binary.append(self._read_header_line())
        else:
            self._skip_blank_lines()

    def _read_file_names(self, section: FileSection) -> None:
        """Read the `---` and `+++` lines."""
        old, old_time = _split_name_and_time(self._read_header_line(b"--- "))
        new, new_time = _split_name_and_time(self._read_header_line(b"+++ "))
        section.creates |= old is None or bool(_EPOCH.match(old_time) and self._peek().startswith(b"@@ -0,0 "))
        section.deletes |= new is None or bool(_EPOCH.match(new_time) and b" +0,0 @@" in self._peek())
        section.old = old or section.old
        section.new = new or section.new

    def _names_another_file(self, section: FileSection) -> bool:
        """Tell whether the next `---` and `+++` lines begin a new section. One of git's can be complete without."""
        if section.binary is not None:
            return True
        if not section.has_file_change:
            return False
        current = [section.old, section.new, section.fields.get("rename to"), section.fields.get("copy to")]
        following = [_split_name_and_time(self._peek(ahead)[4:].rstrip(b"\r\n"))[0] for ahead in (0, 1)]
        return _without_git_prefixes(current).isdisjoint(_without_git_prefixes(following))

    def _read_hunks(self, section: FileSection) -> None:
        """Read all the hunks that follow a section's header."""
        follows_new_name = self._lines[self._position - 1].startswith((b"+++ ", b"*** Add "))
        expects_content = follows_new_name and self._peek() not in BLANK_LINES
        self._skip_blank_lines()
        if not section.hunks and section.binary is None and self._at_stray_content(expects_content):
            section.flaw = f"line {self._position + 1} is in no hunk; a hunk begins with `@@`"
            section.hunks.append(self._read_hunk(section, header=b""))
        anchors = []
        while (header := self._peek()).startswith(b"@@"):
            self._position += 1
            anchor = b"" if _HUNK_HEADER.match(header) else header.rpartition(b"@@")[2].strip()
            if anchor:
                anchors.append(anchor)
            hunk = self._read_hunk(section, header)
            if hunk.lines:  # A header with nothing under it passes its anchor on to the next.
                hunk = hunk._replace(anchors=tuple(anchors))
                anchors = []
            section.hunks.append(hunk)

    def _at_stray_content(self, is_expected: bool) -> bool:
        """Tell whether the line after a section's header is meant for its file, though no hunk has begun."""
        line = self._peek()
        if not line or self._at_file_names() or self._ends_hunk(line):
            return False
        if SEPARATOR_LINE.match(line) or WRAPPER_LINE.match(line):
            return False
        return is_expected or line[:1] in b"+-" or line.lstrip().startswith(b"@@") or looks_like_code(line)

    def _read_hunk(self, section: FileSection, header: bytes) -> Hunk:
        """Read everything up to the next header, and return the part of it that is the hunk."""
        first = self._position
        while (line := self._peek()) and not self._ends_hunk(line):
            self._position += 1
        lines = self._lines[first : self._position]
        numbers = _HUNK_HEADER.match(header)
        if numbers:
            start, old_count, new_count = (int(number or 1) for number in numbers.groups())
            counted = _counted_length(lines, old_count, new_count)
            body = hunk_body(lines, counted, is_new_file=section.creates or start == old_count == 0)
            missing_old = old_count - sum(line[:1] not in b"+\\" for line in body)
            missing_new = new_count - sum(line[:1] not in b"-\\" for line in body)
            is_counted = 0 <= missing_old == missing_new
            if counted is None and not any(line[:1] in b"+-" for line in body):
                section.flaw = f"the hunk at line {first} is cut short"
            # With no old lines, a header names the line after which the new ones go.
            start_index = start - 1 if old_count else start
        else:
            body = hunk_body(lines, None, is_new_file=section.creates)
            is_counted = False
            start_index = None
        ends_patch = not self._peek() and not any(map(bytes.strip, lines[len(body) :]))
        return Hunk(first, start_index, body, is_counted, ends_patch)

    def _ends_hunk(self, line: bytes) -> bool:
        """Tell whether the line at the cursor begins another hunk, section or commit."""
        if line.startswith(b"--- "):  # It may also remove a comment of SQL or Lua.
            return self._at_file_names() and self._peek(2).startswith(b"@@")
        if line[:1] in b" +-":
            return False
        if line.startswith((b"@@", b"diff --git ")):
            return True
        return any(header.match(line) for header in (_NEW_COMMIT, _ENVELOPE_HEADER, _OTHER_FORMAT, _ONLY_IN))


def _counted_length(lines: list[bytes], old_count: int, new_count: int) -> int | None:
    """Return how many of the lines make up exactly a header's two counts, or None if no number of them does."""
    length = None
    for index, line in enumerate(lines):
        mark = line[:1]
        if mark == b"\\":  # "No newline at end of file" belongs to the line above it.
            if length == index:
                length += 1
        elif mark in b" +-" or line in BLANK_LINES:
            old_count -= mark != b"+"
            new_count -= mark != b"-"
            if old_count == new_count == 0:
                length = index + 1
        else:
            break
    return length


def _decode_name(text: bytes) -> str:
    """Decode a file's name, which git may have quoted and escaped."""
    text = text.strip(b"\t")
    try:
        return os.fsdecode(codecs.escape_decode(text[1:-1])[0] if re.fullmatch(_QUOTED_NAME, text) else text)
    except ValueError:
        raise malformed("a file's name has a bad escape") from None


def _split_name_and_time(text: bytes) -> tuple[str | None, bytes]:
    """Split the rest of a `---` or `+++` line. The name is None for `/dev/null`, and the time may be empty."""
    name, *time = _BEFORE_TIME.split(text, maxsplit=1)
    if not time:
        name = name.strip()
    return (None if name in _NO_FILE else _decode_name(name)), b"".join(time)


def _split_git_names(text: bytes) -> tuple[str, str]:
    """Split the two names after `diff --git`. Git does not quote spaces, so each name is taken to have half of them."""
    quoted = re.fullmatch(rb"(%b) (.*)" % _QUOTED_NAME, text) or re.fullmatch(rb'([^"]*) (%b)' % _QUOTED_NAME, text)
    if quoted:
        return _decode_name(quoted[1]), _decode_name(quoted[2])
    words = text.split(b" ")
    middle = len(words) // 2
    return _decode_name(b" ".join(words[:middle])), _decode_name(b" ".join(words[middle:]))


def _without_git_prefixes(names: list[str | None]) -> set[str]:
    return {re.sub("^[ab]/", "", name) for name in names if name}
