"""Turns a speech transcript into its written form."""

SMALL = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
VALUES = {word: n for n, word in enumerate(SMALL)} | {word: 20 + 10 * n for n, word in enumerate(TENS)}


def run(text):
    written, number = [], None
    for word in [*text.split(), ""]:
        if word in VALUES:
            number = (number or 0) + VALUES[word]
        elif word == "hundred" and number:
            number *= 100
        else:
            written += [word] if number is None else [str(number), word]
            number = None
    return " ".join(written).strip()
