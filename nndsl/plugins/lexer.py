"""Highlights `.zoo` text with Pygments."""

from pygments.lexer import RegexLexer, bygroups, default, include
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from nndsl.syntax.diagnostics import INVISIBLE

LETTER = r"[^\x00-/:-@\[-^`{-\x7f\s]"
NAME = rf"[^\W\d]{LETTER}*(?!{LETTER})"
GAP = r"(?:\s|#[^\n]*(?![^\n]))*"
# No word is reserved: one that starts a statement is a keyword unless it is defined, declared or joined to something.
AS_KEYWORD = rf"(?!{LETTER})(?!{GAP}(?:[=:]|\.(?!\d)|->|-\[|<-))"
STATEMENTS = "import|train|settle|axes|ports|loop|param|start|running|penalty|role|feed|draw"
OPERATOR = r"<->|->|[<>=!]=|[-+*/%^<>=@]"
NAMES = [(rf"{NAME}(?=\s*:)", Name.Variable), (rf"{NAME}(?=\s*\()", Name.Function), (NAME, Name)]


class ZooLexer(RegexLexer):
    name = "Zoo"
    aliases = ("zoo", "nndsl")
    filenames = ("*.zoo",)

    tokens = {  # noqa: RUF012
        "root": [
            (rf"(?:cell|synapse|network){AS_KEYWORD}", Keyword.Declaration, "kind"),
            (rf"function{AS_KEYWORD}", Keyword.Declaration, "operand"),
            (
                rf"(draw)(\s+)({NAME})(\s+)(circle|triangle)(?!{LETTER})",
                bygroups(Keyword, Whitespace, Name, Whitespace, Keyword.Constant),
            ),
            (rf"fixed{AS_KEYWORD}", Keyword),  # `param` follows, which is a keyword too
            (rf"(?:{STATEMENTS}){AS_KEYWORD}", Keyword, "operand"),
            include("value"),
            (":", Punctuation, "kind"),
            (OPERATOR, Operator, "operand"),
            (r"[.,]", Punctuation, "operand"),
            (r"[{};)\]]", Punctuation),
            (r"\?", Operator),
        ],
        "gap": [(rf"\s+|{INVISIBLE.pattern}", Whitespace), (r"#[^\n]*", Comment.Single)],
        "number": [(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?", Number)],
        "value": [
            include("gap"),
            include("number"),
            (r'"(?:[^"\\\n]|\\.)*"?', String.Double),
            *NAMES,
            (r"<?-\[", Operator, ("operand", "arrow")),
            (r"[(\[]", Punctuation, "brackets"),
        ],
        "operand": [include("gap"), *((*rule, "#pop") for rule in NAMES), default("#pop")],
        "kind": [
            include("gap"),
            include("number"),
            (rf"{NAME}(?={GAP}\*)", Name),
            (r"\(", Punctuation, "brackets"),
            (r"\*", Operator),
            (NAME, Name.Class, "#pop"),
            default("#pop"),
        ],
        "arrow": [(r"\](?:[ \t]*->)?", Operator, "#pop"), include("brackets")],
        "brackets": [
            (rf"{NAME}(?=\s*=(?!=))", Name.Attribute),
            include("value"),
            (rf"{OPERATOR}|\?", Operator),
            (r"[.,]", Punctuation),
            (r"[)\]]", Punctuation, "#pop"),
            default("#pop"),
        ],
    }
