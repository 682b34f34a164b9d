"""Extracting what a commit says about behaviour, in its message, changelog, manual and tests, not about its fix."""

import difflib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.roles.path_kinds import is_manual
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.prose import as_sentence, paragraphs, sentences

_TRAILER = re.compile(r"[\w-]+-(by|session|id):|\(cherry picked|this reverts|thanks|-{5,}|.{0,3}generated with", re.I)
_HEADING = re.compile(r"#|[-=~^*+]{3,}$|.{0,30}:$|(version |v)?\[?\d+\.\d+|\W*(unreleased|released|bug ?fixes)\b", re.I)
_CREDIT = re.compile(r"\s*[-*+] [^`(]{1,60}\((:(gh)?user:`[^`]*`|\S+@\S+)\)")
"""Matches an item in a list of contributors."""
_UNDERLINE = re.compile(r"(?m)^~{3,}$")
"""In reStructuredText it ends a heading, and opens no block of code."""
_CODE_WORD = re.compile(r"`([^`]+)`|(\w*[a-z]_\w+|\b_\w+|\w*[a-z][A-Z]\w+|\w+(?=\(\)))")
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*(#|//) .*")
_OPERATOR = re.compile(r"(?<=[\s`'\"])([<>=!]=|[<>+%]|//)(?=[\s`'\".,]|$)")
_KIND_OF_CHANGE = re.compile(
    r"(?i)^(\[[\w. -]+\]|(fix|feat|bug|bugfix|enh|perf|refactor|chore|maint|api)!?(\([^)]*\))?!?:)\s*"
)
_MERGE = re.compile(r"Merge (commit|branch|pull|remote|tag)\b")
_ABOUT_THE_TESTS = re.compile(r"(?i)\btest cases?\b|\btests\b|\b(a|add(ed|s)?|regression|unit) test\b( for|\.)")
_CHECK_THAT = re.compile(r"(?i)^((test|check|ensure|verif[yi]|assert|confirm)(e?s)?|make sure) that\s+")
_NO_BEHAVIOUR = re.compile(
    r"(?i)\b(tests?|testing|regression|coverage|changelog|typos?)\b|^(check|verify|ensure|same)| \{\w+\}"
)
_WITHOUT_A_SUBJECT = re.compile(r"^(Returns|Raises|Accepts|Rejects|Works|Fails|Uses|Yields|Does|Should|Can|Must)\b")
_MARKUP = re.compile(r"\.\. |[:|#<!]|.*([-=~^]{3}|\| )")
"""Matches a directive, a field, a table or a heading."""
_COMMON_WORDS = {"after", "before", "case", "does", "from", "into", "should", "test", "that", "when", "with"}
_MOST_CHARACTERS = 900
_MOST_BEHAVIOURS = 12
_MOST_OTHER_CASES = 4
_MOST_SQUASHED = 3
_RUN_LENGTH = 5
_MOST_NEW_PARAGRAPHS = 12
_MOST_NEW_SENTENCES = 24
_ONLY_REWORDED = 0.9


class CommitSummary:
    """What a commit's prose says, in whole sentences, less whatever tells how its fix was written."""

    def __init__(self, start: Tree, gold: Tree, roles: Roles, is_safe: Callable[[str], bool]) -> None:
        changed = changes_between(start, gold)
        source_files = list(filter(roles.is_code, changed))
        old_code, fixed_code = joined_text(start, source_files), joined_text(gold, source_files)
        self._is_safe = is_safe
        self._pages = [(_page(start, path), _page(gold, path)) for path in changed if is_manual(path)]
        self._tested_words = _words(joined_text(gold, list(filter(roles.is_test, changed))))
        self._source_words = _words(fixed_code)
        self._new_code = _code_runs(_COMMENT_LINE.sub("", fixed_code)) - _code_runs(old_code)
        self._known_words = self._tested_words | {word for word in _words(old_code) if not word.startswith("_")}
        """The words of the changed tests, and the public words that the changed source files had before."""

    def opening(self, message: str, notes: str, test_names: Iterable[str]) -> list[str]:
        """Return the commit's subject, the start of its body, and its changelog `notes`.

        Where a body is cut only for its length, the paragraphs on cases that the target tests are named for stay too.
        """
        lines = [line for line in message.strip().splitlines() if not _TRAILER.match(line.strip())]
        subject, _, body = "\n".join(lines).partition("\n")
        entry = "\n".join(line for line in notes.splitlines() if not (_HEADING.match(line) or _CREDIT.fullmatch(line)))
        safe_body = list(self._before_the_fix(_own_paragraphs(subject, body), self._known_words))
        parts = [
            self._title(subject),
            _as_many_as_fit(itertools.chain.from_iterable(safe_body)),
            # A changelog is written for users, so any name in it is one that they meet.
            " ".join(filter(None, (self._leading_sentences([item], _words(entry)) for item in paragraphs(entry)))),
        ]
        parts += _on_other_cases(safe_body, test_names, " ".join(parts))
        distinct = {re.sub(r"\W", "", part).lower(): part for part in reversed(parts) if part}
        return list(reversed(distinct.values()))

    def documented(self, said: str) -> str:
        """Return the sentences that the commit adds to the manual, on names that its tests use, unless they are `said`.

        A test often checks a case that only the manual tells of. A commit that rewrites much of it gives none.
        """
        added, replaced = [], []
        for old, new in self._pages:
            before, after = dict.fromkeys(paragraphs(old)), dict.fromkeys(paragraphs(new))
            added += [text for text in after if text not in before and not _MARKUP.match(text)]
            replaced += [text for text in before if text not in after]
        if max(len(added), len(replaced)) > _MOST_NEW_PARAGRAPHS:
            return ""
        known = dict.fromkeys(as_sentence(sentence) for text in replaced for sentence in sentences(text))
        tested = (text for text in added if "`" in text and _code_words(text) & self._tested_words)
        safe = dict.fromkeys(part for text in tested for part in next(self._before_the_fix([text], self._known_words)))
        fresh = [sentence for sentence in safe if sentence not in said and sentence not in known]
        gone = [sentence for sentence in known if sentence not in safe][:_MOST_NEW_SENTENCES]
        return _as_many_as_fit(
            text for text in fresh[:_MOST_NEW_SENTENCES] if not difflib.get_close_matches(text, gone, 1, _ONLY_REWORDED)
        )

    def behaviours(self, docstrings: Iterable[str]) -> list[str]:
        """Return what the docstrings of the commit's tests say the code does. Remarks on the tests are left out."""
        behaviours = []
        for docstring in docstrings:
            opening = _CHECK_THAT.sub("", next(paragraphs(docstring), ""))
            opening = _WITHOUT_A_SUBJECT.sub(lambda verb: f"It {verb[0].lower()}", opening)
            claims = [sentence for sentence in sentences(opening) if not _NO_BEHAVIOUR.search(sentence)]
            behaviours.append(self._leading_sentences(claims, self._known_words))
        return list(dict.fromkeys(filter(None, behaviours)))[:_MOST_BEHAVIOURS]

    def _title(self, subject: str) -> str:
        """Return the subject, or nothing if it shows the fix or uses a private name that the tests do not."""
        title = " ".join(sentences(_KIND_OF_CHANGE.sub("", subject.strip()), self._known_words))
        is_private = any(re.match("_[^_]", word) for word in _code_words(title) - self._tested_words)
        if (
            not title
            or _MERGE.match(title)
            or is_private
            or self._shows_the_fix(title)
            or len(title) > _MOST_CHARACTERS
        ):
            return ""
        return as_sentence(title).removesuffix(".")

    def _leading_sentences(self, texts: Iterable[str], allowed_words: set[str]) -> str:
        """Join as many as fit of the sentences that come before any word of the fix."""
        return _as_many_as_fit(itertools.chain.from_iterable(self._before_the_fix(texts, allowed_words)))

    def _before_the_fix(self, texts: Iterable[str], allowed_words: set[str]) -> Iterator[list[str]]:
        """Yield each text's sentences, up to the first that shows the fix or names code that is not allowed."""

        def is_safe(sentence: str) -> bool:
            # A word with a capital that the changed code lacks is a proper noun, such as PostgreSQL.
            names = {word for word in _code_words(sentence) if not word[0].isupper() or word in self._source_words}
            return names <= allowed_words and not self._shows_the_fix(sentence)

        for text in texts:
            own = list(itertools.filterfalse(_ABOUT_THE_TESTS.search, sentences(text, self._known_words)))
            safe = list(itertools.takewhile(is_safe, own))
            yield list(map(as_sentence, safe))
            if safe != own:
                return

    def _shows_the_fix(self, sentence: str) -> bool:
        """Tell whether a sentence quotes code that only gold has, or names two operators, as in "use <= and not <"."""
        quotes_new_code = not self._is_safe(sentence) or not self._new_code.isdisjoint(_code_runs(sentence))
        return quotes_new_code or len(set(_OPERATOR.findall(sentence))) > 1


def _page(tree: Tree, path: str) -> str:
    text = joined_text(tree, [path])
    return text if path.endswith(".md") else _UNDERLINE.sub("===", text)


def _as_many_as_fit(leading: Iterable[str]) -> str:
    """Join sentences for as long as the text stays short enough."""
    kept = ""
    for sentence in leading:
        if len(longer := f"{kept} {sentence}".strip()) > _MOST_CHARACTERS:
            break
        kept = longer
    return kept


def _on_other_cases(body: Iterable[list[str]], test_names: Iterable[str], said: str) -> list[str]:
    """Return the rest of each paragraph that has a word of a test's name which has not been `said`."""
    tested = _stems(" ".join(test_names))
    passages: list[str] = []
    for paragraph in body:
        passage = _as_many_as_fit(sentence for sentence in paragraph if sentence not in said)
        if tested & (_stems(passage) - _stems(said)):
            passages.append(passage)
            said += f" {passage}"
    return passages[:_MOST_OTHER_CASES]


def _own_paragraphs(subject: str, body: str) -> list[str]:
    """Return the paragraphs of a message's body that say more than its subject.

    A squashed pull request lists the subjects of its commits, which tell of the review. Only the text under the first
    that has any is kept.
    """
    if body.lstrip().startswith("* "):
        texts = (commit.partition("\n\n")[2] for commit in re.split(r"(?m)^\* ", body)[:_MOST_SQUASHED])
        body = next(filter(str.strip, texts), "")
    unlabelled = (_KIND_OF_CHANGE.sub("", text) for text in paragraphs(body))
    return [text for text in unlabelled if text.lower() not in subject.lower()]


def joined_text(tree: Tree, paths: Sequence[str]) -> str:
    """Decode these files of a tree and join them into one text. A missing file counts as empty."""
    return "\n".join(content(tree, path).decode(errors="replace") for path in paths)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _stems(text: str) -> set[str]:
    """Return the telling words of some prose or names, in lower case and without the ending of a plural."""
    words = {word.lower() for word in re.findall(r"[A-Za-z][a-z]{3,}", text)}
    return {word.rstrip("es") for word in words - _COMMON_WORDS}


def _code_words(text: str) -> set[str]:
    """Return the words of some prose that are code: those in backticks, and those that are spelled like identifiers."""
    return {word for groups in _CODE_WORD.findall(text) for word in _words("".join(groups))}


def _code_runs(text: str) -> set[tuple[str, ...]]:
    """Return every run of five tokens that looks like code: with a bracket, `=` or comparison, and no bare pair."""
    tokens = re.findall(r"\w+|\S", text)
    runs = zip(*(tokens[skip:] for skip in range(_RUN_LENGTH)), strict=False)
    return {run for run in runs if not set("([=<>").isdisjoint(run) and run[::2] != ("(", ",", ")")}
