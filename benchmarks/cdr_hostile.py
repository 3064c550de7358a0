"""CPU time of every CDR operator on 1 MB documents built to make patterns backtrack.

python benchmarks/cdr_hostile.py [--size CHARACTERS] [--only NAME]
"""

import argparse
import string
import time

from metaopt.cdr import OPERATORS, run_recipe
from metaopt.errors import InputError

CELL = "<table><tr><td>"
FIGURE = "\\begin{figure}"
IMAGE = "\\includegraphics{a}"
END = "\\end{figure}"

# For operators whose name holds the key: a unit to repeat, or (prefix, unit, suffix).
# "@N@" in a unit stands for a running number, and "@NEXT@" for the one after it.
ATTACKS = {
    "": ["a", " ", "\n", "1", "a.", "\\", "é", "Plain words, and a number: @N@.\n"],
    "copyright": ["/*", "/* x", "*", "#\n", ("/*", "*x", "")],
    "clean_html": ["<", "<a", "<!--", "<!--x>", "&", "&#", ("&#", "9", ";"), ("&", "a", "")],
    "links": [
        *("a-", "a_", "www.", "a@", "a@b.", "mailto:", "mailto:a", "http://(", "a@www.bb+"),
        *("a@b.cc ", "a.bb/(", ("a@", "b.", ""), ("", "a.", "@"), ("", "a.bb+", "@b.cc")),
    ],
    "tables": [
        *("<table>", CELL, f"{CELL}x", "<table><tr>", f"{CELL}x</table>"),
        *((CELL, unit, "") for unit in ("<td>x", "<tr><td>", "<tr><td>x", "<br></p>", "<", "</")),
        *((CELL, unit, "") for unit in ("<a ", "<a", "<a b='>' ", "<!--", "<!--x>", "<![x]>")),
        *((CELL, unit, "") for unit in ("<![CDATA[>", "<b><i></i>x", "<?", "&a", "&#1")),
        *((f"{CELL}<a", unit, end) for unit in (" ", " b", "/", " b='") for end in ("", ">")),
        (f"{CELL}&#", "9", ";"),
        *((CELL, unit, "") for unit in ("<![if>", "<a b='>' c=\">\" ", "<a b='><i>' ")),
    ],
    "unicode": [
        *("Ã©", "Ã", "â€", "Ã ", "&amp;", "\x1b[", "\u0301\u0316", "\ud800", "Ã©\n", "\x85"),
        *(("&", "amp;", ""), ("&", "#38;amp;", ""), ("a", "\u0f73", ""), ("\x1b[", "1;", "")),
    ],
    "macro": [
        *("\\newcommand{\\a}{", "\\def\\a{", "\\def ", "\\def\\m@N@{v}\n\\m@N@ ", "\\a"),
        *(("\\def\\a{b}\n", "\\a", " "), ("\\def\\a{b}\n", "\\a ", ""), ("\\def", " ", "")),
        *(("\\def\\a{", "\\a ", "}\n"), "\\def\\m@N@{\\m@N@0 \\m@N@0 }\n"),
        *("\\def\\m@N@{\\m@NEXT@}\n", "\\def\\m@N@{\\m@NEXT@ \\m@NEXT@ }\n"),
    ],
    "figure": [
        FIGURE,
        f"{FIGURE}{IMAGE}\\label{{f@N@}}{END}\n\nSee \\ref{{f@N@}}.\n\n",
        f"{FIGURE}{IMAGE}\\label{{f}}{END}\n\nSee \\ref{{f}} @N@.\n\n",
        *((FIGURE + IMAGE, unit, END) for unit in ("\\caption{", "\\caption[", "\\label{", "{")),
        *((FIGURE + IMAGE, unit, END) for unit in ("\\subfloat[", "\\subfloat ", "]", " ")),
        *((FIGURE, unit, END) for unit in ("\\begin{subfigure}", f"\\subfloat{{{IMAGE}}}")),
        *((FIGURE + IMAGE + END, unit, "}") for unit in ("\\ref{", "\\ref{a,", "\\begin{table}")),
        (FIGURE + IMAGE, "\\caption[", "]" + END),
        (f"{FIGURE}{IMAGE}\\label{{a,a,b}}{END}\\ref{{", "a,", "}"),
    ],
    "bibliography": ["\\bibliography{"],
    "comments": [
        "<!--",
        "%",
        "\\%",
        ("#\n", "\n", "x"),
        ("#\nx", " \n", "x"),
        ("\\end{", "%\n", ""),
    ],
    "header": ["\\section{", "\\section[", "\\paragraph{a}", "\\paragraph{a}\\subparagraph["],
    "sentences": ["a. ", "…", ".”"],
    "email": ["a@", ("a@", "b", ""), ("", "a", "@"), ("a@", ".", "")],
    "ip": ["1.", "a:", "1:"],
    "path": ["/", "/a", "-/", "./", "C:", " /"],
    "phone": ["1 ", "1-", "(1", "111 "],
    "secret": ["token", "token ", "token=", ("token", " ", ""), ("token=", " ", ",")],
    "channel": ["channel=", "u_-", "ou_", ("channel=", " ", ""), ("当前的", " ", "")],
    "jwt": ["eyJ-", "eyJ.", "eyJa.-", ("eyJa.b.", "-", ""), ("", "eyJ-", ".a.-")],
    "pem": [
        *("-----BEGIN A-----", "-----BEGIN A-----x", "-----BEGIN ", "-----END ", "-"),
        *(("-----BEGIN ", "-", ""), ("", "-----BEGIN A-----x", "-----END A-----")),
    ],
    "mac": ["aa:", "aa-"],
    "repetition": [string.ascii_letters + "@N@ "],
}


def document(attack, size):
    prefix, unit, suffix = attack if isinstance(attack, tuple) else ("", attack, "")
    if "@N@" not in unit:
        return prefix + unit * (size // len(unit)) + suffix

    def numbered(n):
        return unit.replace("@N@", str(n)).replace("@NEXT@", str(n + 1))

    return prefix + "".join(map(numbered, range(size // len(numbered(12345))))) + suffix


def seconds(name, text):
    start = time.process_time()
    try:
        run_recipe(text, [name])
    except InputError:
        return time.process_time() - start, True
    return time.process_time() - start, False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="operators whose name holds this")
    options = parser.parse_args()
    print(f"{'operator':48}{'inputs':>7}{'refused':>8}{'worst s':>9}{'at 1/4':>8}  worst input")
    for name in (name for name in OPERATORS if options.only in name):
        run_recipe("<table>é", [name])  # imports
        attacks = [attack for key in ATTACKS if key in name for attack in ATTACKS[key]]
        timed = [(*seconds(name, document(attack, options.size)), attack) for attack in attacks]
        worst, _, attack = max(timed, key=lambda each: each[0])
        quarter, _ = seconds(name, document(attack, options.size // 4))
        refused = sum(each[1] for each in timed)
        print(f"{name:48}{len(timed):7}{refused:8}{worst:9.2f}{quarter:8.2f}  {attack!a:.50}")


if __name__ == "__main__":
    main()
