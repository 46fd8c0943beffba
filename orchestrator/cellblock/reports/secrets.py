"""Masking secrets. Every pattern takes linear time, and none adds or removes a line."""

import re

MASK = "[masked]"

# Each prefix stays, so that a reader still sees what kind of token it was.
_PREFIXES = (
    r"gh[pousr]_(?=[A-Za-z0-9]{20})",
    r"github_pat_(?=\w{20})",
    r"gl(?:pat|dt|rt|ptt|cbt|oas|ft|agent)-(?=[\w-]{16})",
    r"(?:AKIA|ASIA)(?=[A-Z0-9]{16})",
    r"sk-(?:ant-|proj-|or-|svcacct-|admin-)(?=[\w-]{16})",
    r"sk-(?=[A-Za-z0-9]{20})",
    r"[sr]k_(?:live|test)_(?=[A-Za-z0-9]{16})",
    r"whsec_(?=[A-Za-z0-9]{20})",
    r"(?:xox[abeprs]|xapp)-(?=[\w-]{10})",
    r"AIza(?=[\w-]{30})",
    r"(?:GOCSPX-|ya29\.|dckr_pat_)(?=[\w-]{20})",
    r"(?:npm|hf|dop_v1|shpat)_(?=[A-Za-z0-9]{30})",
    r"pypi-(?=Ag[\w-]{30})",
    r"SG\.(?=[\w-]{16,32}\.[\w-]{16})",
    r"eyJ(?=[\w-]{8,200}\.eyJ)",
)
_TOKEN = re.compile(
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))({'|'.join(_PREFIXES)})[\w-]++(?:\.[\w-]{{6,}}+)*+", re.ASCII
)
_WEBHOOK = re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]{16,}+")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}+:)[^\s/@{$]{1,500}+(?=@)")
_HEADER = re.compile(
    r"""(authorization["'\]]{0,2}[ \t]{0,8}[:=,][ \t]{0,8}["']?(?:bearer|basic|token)[ \t]{1,8})"""
    r"[\w.~+/=-]{8,}+",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""(?P<name>pass(?:word|wd|phrase)|_pwd|_pass|secret|token|credentials?
            |(?:api|access|account|auth|private|secret|signing|encryption)[_-]?key)
        (?:[_-]?\d{1,3})?(?:\\?["'])?\]?(?::[ ]?(?:str|bytes|string))?
        (?P<sign>[ \t]{0,40}+(?:=>|:=|[:=])[ \t]{0,40}+)
        (?: [bru]{0,2}\\?(?P<quote>["'])(?P<quoted>(?:(?!(?P=quote))[^\n]){6,2000}+)
          | (?P<bare>[^\s"'`,;()\[\]{}<>$=][^\s"'`,;()\[\]{}<>]{5,}+)(?P<call>[(\[])? )""",
    re.IGNORECASE | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)++")
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----)((?:(?!-----).)*+)(?=(-----END )?)",
    re.DOTALL,
)
_LONG_RUN = re.compile(r"[A-Za-z0-9+/=]{32,}")
_ANY_RUN = re.compile(r"[A-Za-z0-9+/=]{4,}")
# A hunk or clipped output can begin in the middle of a key, whose lines have these widths.
_KEY_LINE = re.compile(r"(?<![\w+/=-])[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?(?=\r?$)", re.MULTILINE)


def mask(text: str) -> str:
    """Hide well-known token shapes, private keys and the values given to credentials."""
    text = _PRIVATE_KEY.sub(_key, text)
    text = _KEY_LINE.sub(_key_line, text)
    text = _ASSIGNMENT.sub(_assignment, text)
    for pattern in (_TOKEN, _WEBHOOK, _URL_PASSWORD, _HEADER):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def _key(match: re.Match[str]) -> str:
    """Code that only mentions the header keeps its ordinary words."""
    header, body, closed = match.groups()
    if closed and _LONG_RUN.search(body):
        return header + _ANY_RUN.sub(MASK, body)
    return header + _LONG_RUN.sub(_key_line, body)


def _key_line(match: re.Match[str]) -> str:
    """In one case only, it is a digest and not base64."""
    line = match[0]
    return line if line in (line.lower(), line.upper()) else MASK


def _assignment(match: re.Match[str]) -> str:
    part = "quoted" if match["quoted"] else "bare"
    value = match[part]
    if part == "bare":
        environment = match["name"].isupper() and match["sign"] == "="
        literal = any(map(str.isdigit, value)) and not _ATTRIBUTE.fullmatch(value)
        if match["call"] or not (environment or literal):
            return match[0]
    return match.string[match.start() : match.start(part)] + MASK
