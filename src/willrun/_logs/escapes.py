"""Terminal control sequences, and the backslash escapes of JSON, repr and Markdown."""

import re

_ESCAPE = r"(?:\x1b|\\{1,2}(?:x1[bB]|u001[bB]|033|e(?=\[))|\^\[|\#033|&\#(?:27|x1[bB]);|<0x1b>|\u241b)"
_SEQUENCE = re.compile(
    rf"{_ESCAPE}\][^\x07\x1b]{{0,2000}}?(?:\x07|\^G|\\(?:x07|u0007|007)|{_ESCAPE}\\{{1,2}})"  # titles and links
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"
    rf"|{_ESCAPE}\[[0-9;:?]*[A-HJKSTfhlmsu](?![\w-]*\][+*])"  # but not the regular expression ^[[a-z]+
    r"|\x1b[ -/]*[0-~]"
    # The escape character is often lost, or shown as a stand-in.
    r"|(?:[\ufffd\u2190?]|ESC)?\[(?:\d{1,3}(?:;\d{1,3}){0,12}m(?![\]s]\])(?!\]|\d+s| \d+s)|[012]?K(?![a-z\]]|[A-Z]+\]))"
    r"|[\ufffd\u2190]?\[m(?![a-z\],])"
)
_DRIVE_PATH = r"(?<![\w\\])[A-Za-z]:\\(?!\\)[^\"':,<>|*?]*"
_WORD = re.compile(rf"(?P<path>{_DRIVE_PATH})|(?:(?!{_DRIVE_PATH})\S)+")
_BACKSLASH = re.compile(r"\\(u[0-9a-fA-F]{4}|(?:x[0-9a-fA-F]{2}\\)*x[0-9a-fA-F]{2}|.)")
_RELATIVE_PATH = re.compile(r"[\"'(]?(?:\.{1,2}|~|%\w+%)\\(?!\\)|[\w.-]+\\[\w\\.-]+\.(?:py|pyd|dll|exe)\b")
_STRING_MARK = re.compile(r'\\[n"]|:\\\\')
_IN_STRINGS = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}
_PUNCTUATION = frozenset("_*[]()#+-.!`<>|~{}=&:$/'\"")


def without_sequences(text: str) -> str:
    """Remove colours, cursor movements and titles, whether they are real or spelled out."""
    return _SEQUENCE.sub("", text) if "[" in text or "]" in text or not text.isprintable() else text


def unescape(text: str) -> str:
    """Undo backslash escapes, but leave Windows paths such as `C:\\new` and `torch\\_C.pyd` as they are."""
    in_string = bool(_STRING_MARK.search(text))

    def character(match: re.Match[str]) -> str:
        code = match[1]
        if len(code) == 1:
            if code in _PUNCTUATION:
                return code
            return _IN_STRINGS.get(code, match[0]) if in_string else match[0]
        if code[0] == "u":
            return chr(int(code[1:], 16))
        data = bytes.fromhex(code.replace("\\", "").replace("x", ""))
        return data.decode("latin-1" if len(data) == 1 else "utf-8", errors="replace")

    def word(match: re.Match[str]) -> str:
        found = match[0]
        return found if "\\" not in found or match["path"] or _is_path(found) else _BACKSLASH.sub(character, found)

    return _WORD.sub(word, text)


def _is_path(word: str) -> bool:
    if "\\\\" not in word and "\\_\\_" not in word and _RELATIVE_PATH.match(word):
        return True
    return any(len(code) == 1 and code.isalnum() and code not in _IN_STRINGS for code in _BACKSLASH.findall(word))
