"""Whose fault a server's error is, and whether asking again can help."""

import email.utils
import re
import time

import httpx

from evo2.core.errors import BadInput, ContextOverflow, Evo2Error, Outage, Rejected, one_line

OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|maximum (model|context) length|max_model_len|prompt is too long"
    r"|input is too long|too many (input )?tokens|input token count.*exceeds",
    re.IGNORECASE,
)
MAX_WAIT_S = 600.0


class Passing(Exception):
    """A failure that may pass."""

    def __init__(self, message: str, *, wait_s: float | None = None, doubtful: bool = False) -> None:
        super().__init__(message)
        self.wait_s = wait_s
        self.doubtful = doubtful
        """The request itself may have caused it, so it is an outage only if a harmless request fails too."""


def classify(response: httpx.Response, name: str, key: str) -> Evo2Error | Passing:
    """`name` is the config section. Servers echo a wrong key, so `key` is blanked in whatever is passed on."""
    status = response.status_code
    body = response.text.replace(key, "[key]") if key else response.text
    said = _message(response)
    said = one_line(said.replace(key, "[key]") if key else said, 500)
    answered = f"answered {status} ({said[:200]})"
    if status == 401:
        return Outage(f"the {name}'s server {answered}; check the key that {name}.api_key_env names", lasting=True)
    if status == 402 or (status == 429 and "insufficient_quota" in body):
        return Outage(f"the {name}'s server {answered}; add credit to the account", lasting=True)
    if status in (404, 405) or 300 <= status < 400:
        return BadInput(f"the {name}'s server {answered}; check {name}.model, and that {name}.base_url ends in /v1")
    if status == 413 or "request too large" in said.lower() or (status in (400, 422, 500) and OVERFLOW.search(body)):
        return ContextOverflow(said)
    if status in (403, 500):
        return Passing(answered, doubtful=True)
    if status in (408, 409, 429) or status > 500:
        return Passing(answered, wait_s=retry_after(response.headers.get("retry-after")))
    return Rejected(said, status=status)


def retry_after(header: str | None) -> float | None:
    """The header holds seconds or a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(max(0.0, seconds), MAX_WAIT_S)


def _message(response: httpx.Response) -> str:
    try:
        error = response.json()
    except ValueError:
        return response.text
    error = error.get("error", error) if isinstance(error, dict) else error
    return str(error.get("message", error) if isinstance(error, dict) else error)
