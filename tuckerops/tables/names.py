"""What a column's name says about its role."""

import re

_NAME_AND_UNIT = re.compile(r"([^()\[\]]*[^()\[\]\s])\s*(?:\([^()]*\)|\[[^\[\]]*\])")

_SPAN = r"(?:year|month|week|day|hour|minute|second)s?"
_UNIT_AFTER = rf"(?:in )?(?:[mµun]?s|secs?|mins?|h|hrs?|d|{_SPAN})"
# A capital T is left out: it is as often a temperature.
TIME = re.compile(
    rf"t(?: {_UNIT_AFTER})?|(?i:{_SPAN}|hrs?|secs?|doy|decimal year|(?:elapsed |decimal )?"
    rf"(?:time|date|elapsed|zeit|temps|tiempo)(?: ?(?:stamp|time|point|{_UNIT_AFTER}))?)"
)
# Counts that stand for the time when no column gives it.
STEP = re.compile(r"(?i:(?:time ?)?steps?|gen(?:eration)?|frame|iter(?:ation)?|cycle|tick|age)")
# What pandas, R and their readers call the row numbers that they export.
INDEX = re.compile(
    r"(?i:column1|unnamed.*|(?:level )?\d|#|id|idx|index|obs|no|nr|row(?: ?(?:names?|id|number))?)"
)
EXPERIMENT = re.compile(r"(?i:(?:experiment|trial|run|trajectory|replicate)(?: ?id)?)")
# In the long format, one column says what each row measures and another holds the reading.
VARIABLE = re.compile(
    r"(?i:(?:species|variable|var|taxon|analyte|compound|metabolite|compartment|observable"
    r"|quantity)(?: ?(?:name|id))?)"
)
PERHAPS_VARIABLE = re.compile(r"(?i:name|key|state|series|signal|channel|measure|metric|parameter)")
VALUE = re.compile(r"(?i:value|count|measurement|reading|abundance|conc(?:entration)?)")


def without_unit(name: str) -> str:
    """Turns `algae (cells/ml)` into `algae`."""
    match = _NAME_AND_UNIT.fullmatch(name.replace("（", "(").replace("）", ")"))
    return match[1] if match else name


def is_named(name: str, role: re.Pattern[str]) -> bool:
    """Whether the name is one of those for a role, whatever its unit and word separators."""
    return role.fullmatch(re.sub(r"[\s_./-]+", " ", without_unit(name)).strip()) is not None
