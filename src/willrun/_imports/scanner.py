"""Python source to an outline of statements, by regular expressions. It accepts any version and any damage.

An outline is made of tuples, strings and numbers alone, so `marshal` can store it. Every statement starts with its
kind and its offset in the text: counting lines would cost a pass over every file. The rest is:

    import   ((module, alias), ...)
    from     level, module, ((name, alias), ...)
    def      name, end, decorators        the body is scanned when it is called
    class    name, end, body              the body is empty unless it might load something
    assign   target, expression
    if       ((test, body), ...), else
    try      body, ((types, body), ...), else, finally
    for, while, with, case     header, body, else
    expr, return, raise, break, continue, global     text
"""

import re
from functools import cache
from typing import Any

Statement = tuple[Any, ...]
Outline = tuple[Statement, ...]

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
_ACTIVE_CLASS = r"(?! )(?:import |from \S++ import|try:|if [^\n]*[:(\\]|[\w.]++ *+=[^\n]*(?:DLL|[lL]oad|dlopen|import))"
_BLOCKS = frozenset({"if", "elif", "else", "try", "except", "finally", "for", "while", "with"})
_JUMPS = frozenset({"return", "raise", "break", "continue", "global"})
_IGNORED = frozenset({"pass", "del", "assert", "print", "nonlocal"})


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
    def __init__(self, text: str, offset: int) -> None:
        self.text = text
        self._offset = offset
        self.at = 0
        self._doubtful = 0
        """Up to here, definitions are read one by one."""
        self._continued: int | None = None
        """The indentation of a line that goes on after a semicolon."""

    def logical_line(self, outer: int = -1) -> tuple[int, int, str]:
        """Take the next statement: indentation, offset, text. The indentation is -1 once the block has ended."""
        text = self.text
        found = _LINE.match(text, self.at)
        assert found is not None  # Every part of the pattern is optional.
        start, end = found.span(2)
        indent = start - found.start(1) if self._continued is None else self._continued
        if start >= len(text) or indent <= outer:
            return -1, start, ""
        if text[end : end + 1] == "\n":
            self.at, self._continued = end + 1, None
            return indent, start, text[start:end]
        if text[end : end + 1] not in "#;":
            end = self._deep_end(start)
        self._continued = None
        if text[end : end + 1] == ";" and _MORE.match(text, end + 1):
            self._continued = indent
            self.at = end + 1
        else:
            self.at = text.find("\n", end) + 1 or len(text)
        return indent, start, text[start:end]

    def _deep_end(self, start: int) -> int:
        """End a statement whose brackets nest deeply or do not match."""
        depth = 0
        for token in _TOKEN.finditer(self.text, start):
            mark = token[0]
            if mark in "([{":
                depth += 1
            elif mark in ")]}":
                depth -= 1
            elif depth <= 0 and (mark in "\n;" or mark[0] == "#"):
                return token.start()
        return len(self.text)

    def skip_body(self, indent: int) -> None:
        """Move to the next line that is indented no deeper, and is not inside a string."""
        text = self.text
        start = self.at - 1
        self._continued = None
        found = _dedent(indent).search(text, start)
        end = found.start() if found else len(text)
        if self._is_complete(start, end):
            self.at = end + 1
        else:
            while self.logical_line(indent)[0] >= 0:
                pass

    def _is_complete(self, start: int, end: int) -> bool:
        """Say whether this code leaves no string open. Counting quotes is many times faster than reading lines."""
        text = self.text
        single = text.find("'", start, end) >= 0 and text.count("'''", start, end)
        double = text.count('"""', start, end)
        return not ((single | double) & 1 or (single and double) or text[end - 1] in "\\,([{")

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
                self.at, self._continued = start + token.end(), indent + 1
                return statement[: token.start()], self.block(indent, depth + 1)
        return statement, ()

    def block(self, outer: int, depth: int) -> Outline:
        if depth > MAX_NESTING:
            self.skip_body(outer)
            return ()
        found: list[Statement] = []
        own = -1
        decorators = ""
        source, offset = self.text, self._offset
        while True:
            if self._continued is None and (common := _COMMON.match(source, self.at)):
                spaces, dots, module, name, alias = common.groups("")
                indent, start = len(spaces), common.end(1)
                if indent == own or (own < 0 and indent > outer):
                    own = indent
                    if name:
                        found.append(("from", offset + start, len(dots), module, ((name, alias),)))
                        self.at = common.end()
                        continue
                    if start > self._doubtful and not decorators and self._definitions(start, indent, depth, found):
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
                    found.append(self._definition(word, named[1], start, indent, decorators, depth))
                decorators = ""
            elif word == "from":
                if parts := _FROM.match(text):
                    found.append(("from", at, parts[1].count("."), parts[2], _aliases(parts[3])))
            elif word == "import":
                found.append(("import", at, _aliases(text[6:])))
            elif word in _BLOCKS or (word in ("match", "case") and text.rstrip().endswith(":")):
                header, body = self.suite(text, start, indent, depth)
                _attach(found, word, at, header.partition(word)[2].strip(), body)
            elif word in _JUMPS:
                found.append((word, at, text[len(word) :].strip()))
            elif word in _IGNORED:
                pass
            elif text.startswith(" = ", len(word)):
                found.append(("assign", at, word, text[len(word) + 3 :].lstrip(" \\\n")))
            elif "=" in text and (parts := _ASSIGN.match(text)) and parts[1].count("(") == parts[1].count(")"):
                target, value = parts[1].rstrip(), text[parts.end() :]
                found.append(("assign", at, target, f"{target} {parts[2]} ({value})" if parts[2] else value))
            elif "(" in text:
                found.append(("expr", at, text))

    def _definitions(self, start: int, indent: int, depth: int, found: list[Statement]) -> bool:
        """Take a run of definitions by their first lines alone, unless a string or a bracket may confuse that."""
        text, offset = self.text, self._offset
        heads = []
        end = len(text)
        for head in _dedent(indent).finditer(text, start - indent - 1):
            if not head.lastindex:
                end = head.start() + 1
                break
            heads.append(head)
        if not heads or (end < len(text) and not self._is_complete(start, end - 1)):
            self._doubtful = end
            return False
        decorators = ""
        for head, stop in zip(heads, [*(each.start() + 1 for each in heads[1:]), end], strict=True):
            word, name, decorator = head.groups()
            start = head.start() + 1 + indent
            if decorator:
                decorators += decorator
            elif word == "def":
                found.append(("def", offset + start, name, offset + stop, decorators))
                decorators = ""
            else:
                found.append(self._class(name, start, stop, indent, depth))
                decorators = ""
        self.at = end
        return True

    def _definition(self, word: str, name: str, start: int, indent: int, decorators: str, depth: int) -> Statement:
        self.skip_body(indent)
        if word == "def":
            return ("def", self._offset + start, name, self._offset + self.at, decorators)
        return self._class(name, start, self.at, indent, depth)

    def _class(self, name: str, start: int, end: int, indent: int, depth: int) -> Statement:
        body: Outline = ()
        first = _BODY_INDENT.search(self.text, start, end)
        if first and _class_acts(first[1]).search(self.text, start, end):
            self.at = first.start(1)
            body = self.block(indent, depth + 1)
            self.at = end
        return ("class", self._offset + start, name, self._offset + end, body)


@cache
def _dedent(indent: int) -> re.Pattern[str]:
    """Match a line that is indented no deeper, and capture a definition or decorator that is indented just so."""
    head = rf"{' ' * indent}(?:(?:async )?(def|class) ++(\w++)|(@[\w.]*+))"
    if not indent:
        return re.compile(rf"\n(?![ \n#)\]}}\f])(?:{head}|.)")
    return re.compile(rf"\n(?!{' ' * indent} )(?:{head}| *+[^ \n#)\]}}\f])")


@cache
def _class_acts(indentation: str) -> re.Pattern[str]:
    return re.compile(f"\n{indentation}{_ACTIVE_CLASS}")


def _aliases(text: str) -> tuple[tuple[str, str], ...]:
    return tuple(_ALIAS.findall(_COMMENT.sub("", text) if "#" in text else text))


def _attach(found: list[Statement], word: str, at: int, header: str, body: Outline) -> None:
    """Add a clause to the outline, or to the statement that it continues."""
    last = found[-1] if found else ("",)
    if word == "if":
        found.append(("if", at, ((header, body),), ()))
    elif word == "try":
        found.append(("try", at, body, (), (), ()))
    elif word in ("for", "while", "with", "case"):
        found.append((word, at, header, body, ()))
    elif word == "match":
        found.extend(body)
    elif word == "elif" and last[0] == "if":
        found[-1] = (*last[:2], (*last[2], (header, body)), ())
    elif word == "else" and last[0] in ("if", "for", "while"):
        found[-1] = (*last[:-1], body)
    elif last[0] == "try":
        if word == "except":
            found[-1] = (*last[:3], (*last[3], (header, body)), (), ())
        elif word == "else":
            found[-1] = (*last[:4], body, ())
        elif word == "finally":
            found[-1] = (*last[:5], body)
