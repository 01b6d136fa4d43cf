"""Whose fault a server's error is, and whether asking again can help."""

import email.utils
import json
import re
import time
from dataclasses import dataclass

import httpx

from evo2.core.errors import ContextOverflow, Evo2Error, Outage, RequestRejected, one_line
from evo2.core.text import Json

OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|maximum (model|context) length|max_model_len|prompt is too long"
    r"|input is too long|too many (input )?tokens|input token count.*exceeds|max_tokens must be at least 1, got -"
    r"|exceeds? context limit|tokens exceed the configured limit|`max_new_tokens` must be <=|maximum prompt length"
    r"|`inputs` must have less than|reduce the length of the messages|exceeded model token limit",
    re.IGNORECASE,
)
STATUSES = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "insufficient_quota"), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded", "slow_down"), 529),
}
"""The errors that Anthropic and OpenAI name, and do not number, inside a stream."""
MAX_WAIT_S = 600.0
SHORT_KEY = 8


class ReplyTooLong(RequestRejected):
    """The server wrote at a good pace until the time-out."""


@dataclass(eq=False)
class RetryableError(Exception):
    """A failure that may go away on another try."""

    message: str
    wait_s: float | None = None
    overloaded: bool = False
    """The server says that it has too many calls."""
    maybe_bad_request: bool = False
    """The request itself may have caused it, so it is an outage only if a harmless request fails too."""
    maybe_bad_config: bool = False
    """If a harmless request fails too, the config is wrong, and waiting cannot help."""
    timed_out: bool = False
    """Our time-out or a proxy's ended it."""
    unreachable: bool = False
    empty_reply: Json | None = None
    """The reply, if its only fault is that it holds nothing."""

    @classmethod
    def from_error(cls, error: Exception) -> "RetryableError":
        """Wrap an error of httpx, or an error in reading what it received."""
        garbled = not isinstance(error, httpx.HTTPError)
        what = "sent something that is not a reply" if garbled else "failed"
        return cls(
            f"{what} ({one_line(error, 100) or type(error).__name__})",
            maybe_bad_request=garbled,
            timed_out=isinstance(error, httpx.ReadTimeout),
            unreachable=isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError),
        )


def classify(response: httpx.Response, name: str, key: str) -> Evo2Error | RetryableError:
    """Return the error for a failed response of the model `name`. Servers echo a wrong key, so `key` is blanked."""
    return _classify(response.status_code, response.text, retry_after(response.headers.get("retry-after")), name, key)


def classify_embedded(answer: Json, name: str, key: str) -> Evo2Error | RetryableError:
    """Classify an error inside a 200, as proxies and streams send it. Its code is often an HTTP status."""
    error = answer["error"] if isinstance(answer["error"], dict) else {}
    named = next((STATUSES[name] for name in map(str, (error.get("code"), error.get("type"))) if name in STATUSES), 500)
    status = code if isinstance(code := error.get("code"), int) and 400 <= code < 600 else named
    return _classify(status, json.dumps({"error": answer["error"]}), None, name, key)


def _classify(status: int, body: str, wait_s: float | None, name: str, key: str) -> Evo2Error | RetryableError:
    detail = one_line(_redact(_message(body), key), 500)
    answered = f"answered {status} ({detail[:200]})"
    if status == 401:
        return Outage(f"the {name}'s server {answered}; check the key that {name}.api_key_env names", lasting=True)
    if status == 402 or (status == 429 and "insufficient_quota" in body):
        return Outage(f"the {name}'s server {answered}; add credit to the account", lasting=True)
    if status in (404, 405) or 300 <= status < 400:
        # Routers also answer 404 to a request that no provider supports, such as one with an image.
        return RetryableError(answered, maybe_bad_request=True, maybe_bad_config=True)
    if status == 413 or "request too large" in detail.lower() or (status in (400, 422, 500) and OVERFLOW.search(body)):
        return ContextOverflow(detail)
    if status in (403, 500):
        return RetryableError(answered, maybe_bad_request=True)
    if status in (408, 409, 429) or status > 500:
        return RetryableError(answered, wait_s=wait_s, overloaded=status in (429, 529), timed_out=status in (504, 524))
    return RequestRejected(detail, status=status)


def retry_after(header: str | None) -> float | None:
    """The seconds to wait, from a Retry-After header, which holds seconds or a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        date = email.utils.parsedate_tz(header)
        if not date or not 1970 <= date[0] <= 9999:
            return None
        seconds = email.utils.mktime_tz(date) - time.time()
    return min(max(0.0, seconds), MAX_WAIT_S)


def _redact(text: str, key: str) -> str:
    """Hide the key. A placeholder such as `x` is hidden only as a whole word, or it would garble the message."""
    if len(key) >= SHORT_KEY:
        return text.replace(key, "[key]")
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text) if key else text


def _message(body: str) -> str:
    try:
        error = json.loads(body)
    except (ValueError, RecursionError):
        return body
    error = error.get("error", error) if isinstance(error, dict) else error
    return str(error.get("message", error) if isinstance(error, dict) else error)
