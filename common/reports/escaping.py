"""Users' text stays text: on a terminal, in a spreadsheet, in Markdown and in LaTeX."""

import re
import unicodedata

from common.messages import printable as printable

# Each word is a character and then its LaTeX command.
_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi "
    "ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma "
    "ΦPhi ΨPsi ΩOmega"
)
_MATHS = f"{_GREEK} ±pm ×times ≤le ≥ge →rightarrow †dagger"
_LETTERS = "ßss øo ØO łl ŁL æae ÆAE œoe ŒOE …ldots –textendash —textemdash"
_LATEX_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # After \\ they are options.
    | {pair[0]: f"$\\{pair[1:]}$" for pair in _MATHS.split()}
    | {pair[0]: f"\\{pair[1:]}{{}}" for pair in _LETTERS.split()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\`{}",
        '"': r"\texttt{\char34}",
        "’": "'",
    }
)
_LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def as_text_cell(text: str) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_markdown(text: str) -> str:
    """An underscore inside a word means nothing, so field names stay readable."""
    marks = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, r"\\\g<0>", printable(text))


def for_markdown_paragraph(text: str) -> str:
    """At the start of a line, a name could also open a list."""
    return re.sub(r"^(\d*)([-+.)])(?=[ -])", r"\1\\\2", for_markdown(text).strip())


def for_latex(text: str) -> str:
    """It compiles under every engine and with no package, which pylatexenc's does not.

    pdfLaTeX prints the code of a character that it has no font for. Other engines print it.
    """
    latex = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", latex)  # Two of them would be one dash or quote.


def _latex_character(character: str) -> str:
    if character in _LATEX_ESCAPES or character.isascii():
        return _LATEX_ESCAPES.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\ifdefined\Uchar\Uchar{ord(character)} \else{{[U+{ord(character):04X}]}}\fi{{}}"
