"""The words after a number: those that multiply it, and those that measure it."""

from __future__ import annotations


def _each(words: str, value: int) -> dict[str, int]:
    return dict.fromkeys(words.split(), value)


# Words such as "Billionen" and "billón" are left out, since their value depends on the country.
SCALES = {
    **_each("dozen dozens", 12),
    **_each("十", 10),
    **_each("hundred hundreds 百", 100),
    **_each("thousand thousands k tausend mille mil mila тыс тысяч тысячи 千", 10**3),
    **_each("万 萬 만", 10**4),
    **_each("lakh lakhs लाख", 10**5),
    **_each("million millions m mn millionen mio millón millones milhão milhões", 10**6),
    **_each("milione milioni miljoen млн миллион миллиона миллионов مليون", 10**6),
    **_each("crore crores करोड़", 10**7),
    **_each("亿 億 억", 10**8),
    **_each("billion billions bn b milliarde milliarden mrd milliard milliards", 10**9),
    **_each("miliardi млрд bilhão bilhões", 10**9),
    **_each("trillion trillions", 10**12),
    **_each("billionen billón billones", 0),  # The number cannot be read.
}

# Each measure's symbol, and then its other spellings in the singular.
_MEASURES = (
    *("% percent pct", "° degree deg", "°c celsius", "°f fahrenheit", "rad radian"),
    *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre"),
    *("km kilometer kilometre", "inch inche", "ft foot feet", "yd yard", "mi mile"),
    *("mg milligram", "g gram", "kg kilogram kilo", "lb pound £", "oz ounce"),
    *("ml milliliter millilitre", "l liter litre", "gal gallon"),
    *("ms millisecond", "s sec second", "min minute", "h hr hour", "day", "week", "month"),
    *("yr year", "mph", "km/h kph", "m/s", "dollar usd", "cent ¢", "euro eur €"),
    *("kb", "mb", "gb", "tb", "hz", "khz", "mhz", "w watt", "kw", "kwh", "v volt", "j joule", "kj"),
)
_STANDARD = {word: spellings.split()[0] for spellings in _MEASURES for word in spellings.split()}
MEASURES = frozenset(_STANDARD.values())
# Letters that may touch a number without being algebra, as the x of 2x is.
SYMBOLS = (
    *(word for word in _STANDARD if len(word) <= 3 and word.isalpha()),
    *("lbs", "hrs", "kgs", "kms", "yrs", "in", "am", "pm", "st", "nd", "rd", "th", "px"),
    *("(?-i:[ABCFKNΩ])", "[µμ].?"),
)


def standard_unit(word: str) -> str:
    word = word.casefold().replace(" ", "")
    return _STANDARD.get(word) or _STANDARD.get(singular := word.removesuffix("s"), singular)


def units_clash(one: str, other: str) -> bool:
    """Whether both are measures, and different ones. Degrees may be of any scale."""
    is_general = "°" in (one, other) and one[:1] == other[:1]
    return one != other and {one, other} <= MEASURES and not is_general
