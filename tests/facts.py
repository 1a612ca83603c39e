"""What a message or a page states, whatever its wording."""

import re
from html import unescape


def passages(text):
    """The lines of a message, or the paragraphs, headings and table rows of a page."""
    if "</" not in text:
        return text.splitlines()
    blocks = re.split(r"</(?:p|li|tr|h\d)>", re.sub(r"(?s)<(script|style|pre)\b.*?</\1>", "", text))
    return [" ".join(unescape(re.sub(r"<[^>]*>", " ", block)).split()) for block in blocks]


def stating(text, *facts):
    """The passages that hold every fact whole: 4 is not in 40 or 0.4, nor GO in NO-GO. Lower case matches any case."""

    def holds(passage, fact):
        before = r"(?<!\w)(?<!NO-)(?<!\d[.,])" if re.match(r"\w", fact) else ""
        after = r"(?!\w|[.,]\d)" if re.match(r"\w", fact[-1]) else ""
        return re.search(before + re.escape(fact) + after, passage, re.IGNORECASE if fact.islower() else 0)

    return [passage for passage in passages(text) if all(holds(passage, str(fact)) for fact in facts)]


def figures(text):
    """The numbers, in order."""
    found = re.findall(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?", " ".join(passages(text)))
    return [float(number.replace(",", "")) for number in found]


def verdict_words(text):
    return set(re.findall(r"\b(?:NO-GO|GO|UNCLEAR)\b", text))
