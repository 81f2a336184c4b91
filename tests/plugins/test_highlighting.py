"""Both highlighters agree with the parser on which words are keywords, and know every character of a spec."""

import json
import re
import sys
from functools import cache
from pathlib import Path

import lark
import pytest
from pygments import lexers
from pygments.token import Error, Keyword, Name

from nndsl.api import shipped_specs
from nndsl.graph.modules import standard_prelude
from nndsl.syntax.parser import grammar

EXTENSION = Path(__file__).parents[2] / "editors" / "vscode"
TEXTMATE = json.loads((EXTENSION / "zoo.tmLanguage.json").read_text(encoding="utf-8"))
PARSER = lark.Lark(grammar(), parser="lalr", start="file", keep_all_tokens=True)
KEYWORDS = sorted(terminal.pattern.value for terminal in PARSER.terminals if terminal.pattern.value.isalpha())

EVERY_STATEMENT = """
import "train.zoo"  # network Commented { train hebb }
function f(x, a=.5e-3) = -x ^ 2 >= a
cell c(k=[1, 2]) {
  axes a = 2, b = units % 3 fixed param w[a, b] = a ports g[a](bias=1), h[]
  v[b, a] = w@1[a=(a + 1) % size(a), b=0] * attend(g, g, h, over=a)[b=1] u[] = sum(v, a, b)
  ports i, f(bias=1); loop full loop c -[one_to_one]-> i
  param p = 0 start out = 1 running m = batch_mean(i) penalty .5 * m
  role input feed identity
  out = i.loop + out@1 != 2
  draw blue circle draw blue triangle draw green
}
synapse s(rate=1) { param p[source] = 1 w = w@1 + rate * pre.v * post }
network Größe(n=2) "a \\" train hebb # title" {
  नेटवर्क: input[1, ?] <-> trainer: (n + 1) * Block(3) <-[full, fixed]-> looped: n * Block[3]-> y
  image -[sequence(before=1)]-> steps: hidden(clock=patches)
  train backprop(epochs=2) settle(steps=3)
}
"""
AS_A_NAME = """
function WORD(WORD) = WORD
cell WORD(WORD=1) {
  ports WORD, WORD
  WORD = WORD * WORD@WORD - WORD(WORD, WORD=WORD) + WORD.WORD
  axes WORD = WORD % WORD, WORD = 1
  value[WORD, WORD] = WORD[WORD=WORD]
  param WORD = WORD
  fixed param WORD[WORD] = WORD
  loop WORD -> port
  penalty WORD
  role WORD
}
synapse WORD(WORD=1) { WORD = WORD.WORD }
network WORD {
  WORD: WORD -> WORD: WORD * WORD(WORD) -[WORD]-> WORD
  WORD -> WORD.WORD
  WORD.WORD <-> WORD
  WORD -[full]->  # the layer is on the next line
    WORD
  WORD
    -> WORD
  train WORD
}
"""
SPECS = {name: path.read_text(encoding="utf-8") for name, path in shipped_specs().items()}
SPECS |= {"prelude": standard_prelude(), "every statement": EVERY_STATEMENT}
SPECS |= {f"{word} as a name": AS_A_NAME.replace("WORD", word) for word in KEYWORDS}


@cache
def parsed_keywords(text):
    branches = (branch for branch in PARSER.parse(text).iter_subtrees() if branch.data != "word")
    tokens = (child for branch in branches for child in branch.children if isinstance(child, lark.Token))
    return {(token.start_pos, str(token)) for token in tokens if token.type != "NAME" and token in KEYWORDS}


def by_pygments(text):
    """The keywords with their positions, and all that is not understood."""
    tokens = list(lexers.get_lexer_by_name("zoo").get_tokens_unprocessed(text))
    assert "".join(word for _, _, word in tokens) == text
    return {(at, word) for at, kind, word in tokens if kind in Keyword}, [w for _, kind, w in tokens if kind in Error]


def textmate_rules(rule):
    for entry in rule.get("patterns", ()):
        entry = TEXTMATE["repository"][entry["include"][1:]] if "include" in entry else entry
        yield from [entry] if entry.keys() & {"match", "begin"} else textmate_rules(entry)


def by_textmate(text):
    """Follows the grammar as an editor does: a line at a time, taking the earliest match, and an `end` first."""
    if sys.version_info < (3, 11):
        pytest.skip("this Python has no possessive quantifiers")
    stack, keywords, skipped, offset = [TEXTMATE], set(), [], 0
    for line in text.splitlines(keepends=True):
        at = 0
        while True:
            choices = [(stack[-1], "end")] if len(stack) > 1 else []
            choices += [(rule, "match" if "match" in rule else "begin") for rule in textmate_rules(stack[-1])]
            matches = [(found, rule, key) for rule, key in choices if (found := re.compile(rule[key]).search(line, at))]
            if not matches:
                break
            found, rule, key = min(matches, key=lambda match: match[0].start())
            skipped += line[at : found.start()].split()
            for group, scope in rule.get(f"{key}Captures", rule.get("captures", {})).items():
                if scope["name"].startswith(("keyword.control", "keyword.other")):
                    keywords.add((offset + found.start(int(group)), found[int(group)]))
            stack = {"begin": [*stack, rule], "end": stack[:-1], "match": stack}[key]
            at = found.end()
        skipped += line[at:].split()
        offset += len(line)
    return keywords, skipped


def test_the_sample_uses_every_keyword_of_the_grammar():
    assert sorted({word for _, word in parsed_keywords(EVERY_STATEMENT)}) == KEYWORDS


@pytest.mark.parametrize("highlight", [by_pygments, by_textmate])
def test_the_keywords_are_those_that_the_parser_sees_and_nothing_is_an_error(highlight):
    for name, text in SPECS.items():
        assert highlight(text) == (parsed_keywords(text), []), name


@pytest.mark.parametrize("highlight", [by_pygments, by_textmate])
def test_an_open_bracket_or_quote_spoils_no_later_declaration(highlight):
    keywords, unknown = highlight('network A { x: input[3 $ }\nimport "open\ncell b { ports x }\n')
    assert [word for _, word in sorted(keywords)] == ["network", "import", "cell", "ports"]
    assert unknown == ["$"]


def test_pygments_finds_the_lexer_by_file_name_and_tells_names_apart():
    tokens = lexers.get_lexer_for_filename("net.zoo").get_tokens("x -[conv(size=n)]-> h: 3 * Block(relu)")
    assert {word: kind for kind, word in tokens if kind in Name} == {
        **dict.fromkeys(["x", "n", "relu"], Name),
        **{"conv": Name.Function, "size": Name.Attribute, "h": Name.Variable, "Block": Name.Class},
    }


def test_pygments_marks_the_axis_of_an_index_as_it_does_a_named_argument():
    tokens = lexers.get_lexer_by_name("zoo").get_tokens("v[head] = w[slot=other % size(place)]")
    assert {word: kind for kind, word in tokens if kind in Name and kind is not Name} == {
        "slot": Name.Attribute,
        "size": Name.Function,
    }


def test_the_editor_extension_names_its_files():
    contributes = json.loads((EXTENSION / "package.json").read_text(encoding="utf-8"))["contributes"]
    (language,), (highlighter,) = contributes["languages"], contributes["grammars"]
    assert highlighter["language"] == language["id"]
    assert json.loads((EXTENSION / highlighter["path"]).read_bytes())["scopeName"] == highlighter["scopeName"]
    assert json.loads((EXTENSION / language["configuration"]).read_bytes())["comments"] == {"lineComment": "#"}
