"""The README and docs, read as a forge renders them."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

PROJECT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(PROJECT).as_posix() for path in PROJECT.glob("docs/**/*.md"))]
_NOT_RUN = re.compile(r"<!-- not run: (\S.*) -->\s*")


class Example(NamedTuple):
    line: int
    language: str
    text: str
    not_run: str | None
    """The reason, from the comment in front of it."""


class Page:
    def __init__(self, text):
        self.text = text
        self._tokens = MarkdownIt("commonmark").enable("table").parse(text)
        self._inline = [child for token in self._tokens for child in token.children or ()]

    @property
    def examples(self):
        found = []
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type in ("fence", "code_block"):
                mark = _NOT_RUN.fullmatch(before.content) if before and before.type == "html_block" else None
                found.append(Example(token.map[0] + 1, token.info.strip(), token.content, mark and mark[1]))
        return found

    @property
    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        targets = (token.attrs.get("href") or token.attrs.get("src") for token in self._inline)
        return [target for target in targets if target]

    @property
    def anchors(self):
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        titles = (
            "".join(part.content for part in text.children) for head, text in pairs if head.type == "heading_open"
        )
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def rows(self, first_heading):
        """The body rows of the tables whose first column has this heading. A cell is the list of its code spans."""
        rows, wanted = [], False
        for index, token in enumerate(self._tokens):
            if token.type == "thead_open":
                wanted = self._tokens[index + 3].content == first_heading
            elif wanted and token.type == "tr_open" and self._tokens[index + 1].type == "td_open":
                rows.append([])
            elif wanted and token.type == "td_open":
                rows[-1].append(
                    [part.content for part in self._tokens[index + 1].children if part.type == "code_inline"]
                )
        return rows


@cache
def page(name):
    return Page((PROJECT / name).read_text(encoding="utf-8"))
