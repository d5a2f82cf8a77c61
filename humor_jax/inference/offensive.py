"""Which words `suggest` keeps back unless it is told not to. No such filter catches them all."""

import re
from functools import cache
from typing import Any

# glin-profanity's list is of slurs and sexual words. It has nothing for violence, and lacks these.
_MORE = re.compile(
    r"(?:abus|assassin|behead|bomb|cannibal|castrat|corpse|decapitat|execut(?:e|ion)|genocid|"
    r"grop(?:e|ing)|hitler|holocaust|homicid|kill|lynch|massacr|molest|murder|mutilat|nazi|"
    r"pa?edophil|shoot|slaughter|slave|stab(?:s|bed|bing)?$|strangl|suicid|terroris|tortur|"
    r"bondage|boob|breast|brothel|condom|crotch|erecti|erotic|fetish|genital|hooker|horny|"
    r"masturbat|naked|nipple|org(?:asm|ies)|pimp|prostitut|seduc|sex|sperm|strip(?:per|club|tease)|"
    r"testicle|virgins?$)"
)


@cache
def is_offensive(word: str) -> bool:
    word = word.casefold()
    stem = re.sub(r"(?:e?s|ed|ing|ists?)$", "", word)
    return bool(_MORE.match(word)) or any(map(_list().is_profane, {word, stem, stem + "e"}))


@cache
def _list() -> Any:
    from glin_profanity import Filter

    return Filter({"languages": ["english"]})
