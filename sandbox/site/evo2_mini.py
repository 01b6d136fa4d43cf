"""A model class for mini-swe-agent that posts straight to the gateway: --model-class evo2_mini.GatewayModel

mini-swe-agent's default class imports litellm, which takes seconds in every trial, and the gateway already does
litellm's work: it speaks each provider's protocol, retries and keeps the bill. It is not among the seed harness's
files, since one Python file there turns on line tracing, which would triple the episode's processor time.
"""

from typing import Any

from evo2_sdk import complete
from minisweagent.models.openrouter_model import OpenRouterModel
from minisweagent.models.utils.actions_toolcall import BASH_TOOL


class GatewayModel(OpenRouterModel):
    """The base class is mini-swe-agent's client for plain chat completions. Only its address is OpenRouter's."""

    def _query(self, messages: list[dict[str, Any]], **settings: Any) -> dict[str, Any]:
        settings = self.config.model_kwargs | settings
        settings.pop("drop_params", None)  # a setting of litellm's
        response = complete(messages, tools=[BASH_TOOL], **settings)
        choice = response["choices"][0]
        # The reply goes back in the next request, where strict servers refuse their own empty fields.
        filled = {key: value for key, value in choice["message"].items() if value not in (None, [])}
        choice["message"] = {"content": None if "tool_calls" in filled else "", **filled}
        return response
