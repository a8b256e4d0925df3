"""Python source to an outline of statements, by regular expressions. It accepts any version and any damage."""

import re
from functools import cache
from typing import get_args

from willrun._imports import syntax
from willrun._imports.syntax import Outline, Statement

MAX_NESTING = 60

# A search for one character is several times quicker than one for two, so backslashes are counted from the quote.
_ESCAPED = r"(?:(?<=[^\\]\\)|(?<=[^\\]\\{3}))"
_STRING = (
    rf'"""[^"]*+(?:(?:"(?!"")|{_ESCAPED}")[^"]*+)*+(?:"""|\Z)'
    rf"|'''[^']*+(?:(?:'(?!'')|{_ESCAPED}')[^']*+)*+(?:'''|\Z)"
    r'|"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
    r"|'[^'\\\n]*+(?:\\.[^'\\\n]*+)*+'?"
)


def _brackets(depth: int) -> str:
    inner = f"|{_brackets(depth - 1)}" if depth else ""
    return rf"""[(\[{{](?:[^"'#()\[\]{{}}]++|{_STRING}|#[^\n]*+{inner})*+[)\]}}]"""


_ASCII = "0-9A-Za-z_"
"""A table look-up, where `\\w` asks the Unicode database."""
_BLANK = r"(?:\n|#[^\n]*+\n|[ \f]++(?:#[^\n]*+)?\n)*+"
_LINE = re.compile(rf"""{_BLANK}( *+)((?:[^"'#()\[\]{{}}\n\\;]++|{_STRING}|{_brackets(4)}|\\.)*+)""", re.S)
_COMMON = re.compile(
    rf"{_BLANK}( *+)(?:from (\.*+)([{_ASCII}.]*+) import ([{_ASCII}]++)(?: as (\w++))? *+(?:#[^\n]*+)?\n"
    r"|(?=@|def |class ))"
)
"""The two forms that make up most of a module: the import of one name, and the start of a definition."""
_BODY_INDENT = re.compile(rf": *+(?:#[^\n]*+)?\n{_BLANK}( ++)")
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|\\.|[()\[\]{{}}\n;]|:=?", re.S)
_QUOTED = re.compile(rf"{_STRING}|#[^\n]*", re.S)
_TABS = re.compile(r"^ *\t[ \t]*", re.M)
_WORD = re.compile(r"(?:async +)?(\w*+)")
_NAMED = re.compile(r"(?:async +)?\w+[\s\\]+(\w+)")
_FROM = re.compile(r"from[\s\\]*+([. ]*+)([\w.]*?)[\s\\]*+\bimport\b(.*)", re.S)
_ALIAS = re.compile(r"([^ \t\f\n\\,()]++)(?:[ \t\n\\]++as[ \t\n\\]++(\w+))?")
_MORE = re.compile(r"[^\S\n]*+[^\s#]")
_COMMENT = re.compile(r"#[^\n]*")
_ASSIGN = re.compile(r"([\w.]+(?:\[[^=\n]*\])?|[\w ,()\[\]*.]++) *+(?::[^=\n]+)?([-+|/]?)=(?!=)[\s\\]*")
_MAY_LOAD = r"(?! )(?:import |from \S++ import|try:|if [^\n]*[:(\\]|[\w.]++ *+=[^\n]*(?:DLL|[lL]oad|dlopen|import))"
_BLOCKS = frozenset({"if", "elif", "else", "try", "except", "finally", "for", "while", "with"})
_SIMPLE: dict[str, syntax.SimpleKind] = {word: word for word in get_args(syntax.SimpleKind) if word != "expression"}
_IGNORED = frozenset({"pass", "del", "assert", "nonlocal"})


def decode(data: bytes) -> str:
    """Turn a file into text with plain line ends and no tabs in its indentation, between two added line ends."""
    text = data.decode("utf-8", "replace").removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\t" in text and (text[0] == "\t" or "\n\t" in text or " \t" in text):
        text = _TABS.sub(lambda found: found[0].expandtabs(8), text)
    return f"\n{text}\n"


def line_at(text: str, offset: int) -> int:
    """Number the line at an offset in a decoded module."""
    return text.count("\n", 0, offset)


def scan(text: str) -> Outline:
    """Outline a decoded module."""
    return _Scanner(text, 0).block(-1, 0)


def scan_definition(text: str, offset: int) -> tuple[str, Outline]:
    """Return the header and the outlined body of the `def` or `class` that is `text`, at that place in its file."""
    scanner = _Scanner(text if text.endswith("\n") else text + "\n", offset)
    _, _, header = scanner.logical_line()
    return scanner.suite(header, 0, 0, 0)


def without_strings(text: str) -> str:
    """Drop the comments and the content of the strings."""
    return _QUOTED.sub('""', text)


class _Scanner:
    """A cursor over the logical lines of a text, which starts at `offset` in its file."""

    def __init__(self, text: str, offset: int) -> None:
        self._text = text
        self._offset = offset
        self._at = 0
        self._slow_until = 0
        """Up to here, definitions are read one by one."""
        self._continued: int | None = None
        """The indentation of a line that goes on after a semicolon."""

    def logical_line(self, outer: int = -1) -> tuple[int, int, str]:
        """Take the next statement: indentation, offset, text. The indentation is -1 once the block has ended."""
        text = self._text
        found = _LINE.match(text, self._at)
        assert found is not None  # Every part of the pattern is optional.
        start, end = found.span(2)
        indent = start - found.start(1) if self._continued is None else self._continued
        if start >= len(text) or indent <= outer:
            return -1, start, ""
        if text[end : end + 1] == "\n":
            self._at, self._continued = end + 1, None
            return indent, start, text[start:end]
        if text[end : end + 1] not in "#;":
            end = self._deep_end(start)
        self._continued = None
        if text[end : end + 1] == ";" and _MORE.match(text, end + 1):
            self._continued = indent
            self._at = end + 1
        else:
            self._at = text.find("\n", end) + 1 or len(text)
        return indent, start, text[start:end]

    def _deep_end(self, start: int) -> int:
        """End a statement whose brackets nest deeply or do not match."""
        depth = 0
        for token in _TOKEN.finditer(self._text, start):
            mark = token[0]
            if mark in "([{":
                depth += 1
            elif mark in ")]}":
                depth -= 1
            elif depth <= 0 and (mark in "\n;" or mark[0] == "#"):
                return token.start()
        return len(self._text)

    def skip_body(self, indent: int) -> None:
        """Move to the next line that is indented no deeper, and is not inside a string."""
        text = self._text
        start = self._at - 1
        self._continued = None
        found = _dedent(indent).search(text, start)
        end = found.start() if found else len(text)
        if self._is_complete(start, end):
            self._at = end + 1
        else:
            while self.logical_line(indent)[0] >= 0:
                pass

    def _is_complete(self, start: int, end: int) -> bool:
        """Say whether this code leaves no string open. Counting quotes is many times faster than reading lines."""
        text = self._text
        single = text.count("'''", start, end) if text.find("'", start, end) >= 0 else 0
        double = text.count('"""', start, end)
        return not (single % 2 or double % 2 or (single and double) or text[end - 1] in "\\,([{")

    def suite(self, statement: str, start: int, indent: int, depth: int) -> tuple[str, Outline]:
        """Split a compound statement at its colon, and scan what belongs to it."""
        statement = statement.rstrip()
        if statement.endswith(":"):
            return statement[:-1], self.block(indent, depth + 1)
        nesting = 0
        for token in _TOKEN.finditer(statement):
            mark = token[0]
            nesting += (mark in "([{") - (mark in ")]}")
            if mark == ":" and not nesting:
                self._at, self._continued = start + token.end(), indent + 1
                return statement[: token.start()], self.block(indent, depth + 1)
        return statement, ()

    def block(self, outer: int, depth: int) -> Outline:
        """Scan the statements that are indented deeper than `outer`."""
        if depth > MAX_NESTING:
            self.skip_body(outer)
            return ()
        found: list[Statement] = []
        own = -1
        decorators = ""
        source, offset = self._text, self._offset
        while True:
            if self._continued is None and (common := _COMMON.match(source, self._at)):
                spaces, dots, module, name, alias = common.groups("")
                indent, start = len(spaces), common.end(1)
                if indent == own or (own < 0 and indent > outer):
                    own = indent
                    if name:
                        found.append(syntax.ImportFrom(offset + start, len(dots), module, ((name, alias),)))
                        self._at = common.end()
                        continue
                    if start > self._slow_until and not decorators and self._definitions(start, indent, depth, found):
                        continue
            indent, start, text = self.logical_line(outer)
            if indent < 0:
                return tuple(found)
            if own < 0 or indent < own:
                own = indent
            if indent > own or not text or text[0] in "\"'":
                continue
            if text[0] == "@":
                decorators += text.partition("(")[0]
                continue
            at = offset + start
            word = _WORD.match(text)[1]  # type: ignore[index]
            if word == "def" or word == "class":
                if named := _NAMED.match(text):
                    self.skip_body(indent)
                    if word == "def":
                        found.append(syntax.Def(at, named[1], offset + self._at, decorators))
                    else:
                        found.append(self._class(named[1], start, self._at, indent, depth))
                decorators = ""
            elif word == "from":
                if parts := _FROM.match(text):
                    found.append(syntax.ImportFrom(at, parts[1].count("."), parts[2], _aliases(parts[3])))
            elif word == "import":
                found.append(syntax.Import(at, _aliases(text[6:])))
            elif word in _BLOCKS or (word in ("match", "case") and text.rstrip().endswith(":")):
                header, body = self.suite(text, start, indent, depth)
                _add_clause(found, word, at, header.partition(word)[2].strip(), body)
            elif word in _SIMPLE:
                found.append(syntax.Simple(at, _SIMPLE[word], text[len(word) :].strip()))
            elif word in _IGNORED:
                pass
            elif text.startswith(" = ", len(word)):
                found.append(syntax.Assign(at, word, text[len(word) + 3 :].lstrip(" \\\n")))
            elif "=" in text and (parts := _ASSIGN.match(text)) and parts[1].count("(") == parts[1].count(")"):
                target, value = parts[1].rstrip(), text[parts.end() :]
                found.append(syntax.Assign(at, target, f"{target} {parts[2]} ({value})" if parts[2] else value))
            elif "(" in text:
                found.append(syntax.Simple(at, "expression", text))

    def _definitions(self, start: int, indent: int, depth: int, found: list[Statement]) -> bool:
        """Take a run of definitions by their first lines alone, unless a string or a bracket may confuse that."""
        text, offset = self._text, self._offset
        heads = []
        end = len(text)
        for head in _dedent(indent).finditer(text, start - indent - 1):
            if not head.lastindex:
                end = head.start() + 1
                break
            heads.append(head)
        if not heads or (end < len(text) and not self._is_complete(start, end - 1)):
            self._slow_until = end
            return False
        decorators = ""
        for head, stop in zip(heads, [*(each.start() + 1 for each in heads[1:]), end], strict=True):
            word, name, decorator = head.groups()
            start = head.start() + 1 + indent
            if decorator:
                decorators += decorator
            elif word == "def":
                found.append(syntax.Def(offset + start, name, offset + stop, decorators))
                decorators = ""
            else:
                found.append(self._class(name, start, stop, indent, depth))
                decorators = ""
        self._at = end
        return True

    def _class(self, name: str, start: int, end: int, indent: int, depth: int) -> Statement:
        body: Outline = ()
        first = _BODY_INDENT.search(self._text, start, end)
        if first and _loading_line(first[1]).search(self._text, start, end):
            self._at = first.start(1)
            body = self.block(indent, depth + 1)
            self._at = end
        return syntax.Class(self._offset + start, name, self._offset + end, body)


@cache
def _dedent(indent: int) -> re.Pattern[str]:
    """Match a line that is indented no deeper, and capture a definition or decorator that is indented just so."""
    head = rf"{' ' * indent}(?:(?:async )?(def|class) ++(\w++)|(@[\w.]*+))"
    if not indent:
        return re.compile(rf"\n(?![ \n#)\]}}\f])(?:{head}|.)")
    return re.compile(rf"\n(?!{' ' * indent} )(?:{head}| *+[^ \n#)\]}}\f])")


@cache
def _loading_line(indentation: str) -> re.Pattern[str]:
    return re.compile(f"\n{indentation}{_MAY_LOAD}")


def _aliases(text: str) -> syntax.Aliases:
    return tuple(_ALIAS.findall(_COMMENT.sub("", text) if "#" in text else text))


def _add_clause(found: list[Statement], word: str, at: int, header: str, body: Outline) -> None:
    """Add a clause to the outline, or to the statement that it continues."""
    match word, found[-1] if found else None:
        case "if", _:
            found.append(syntax.If(at, ((header, body),)))
        case "try", _:
            found.append(syntax.Try(at, body))
        case "match", _:
            found.extend(body)
        case "elif", syntax.If() as last:
            found[-1] = syntax.If(last.offset, (*last.clauses, (header, body)))
        case "except", syntax.Try() as last:
            found[-1] = syntax.Try(last.offset, last.body, (*last.handlers, (header, body)))
        case "else", (syntax.If() | syntax.Try() | syntax.Compound(kind="for" | "while")) as last:
            found[-1] = last._replace(orelse=body)
        case "finally", syntax.Try() as last:
            found[-1] = last._replace(final=body)
        case (("for" | "while" | "with" | "case") as kind, _):
            found.append(syntax.Compound(at, kind, header, body))
