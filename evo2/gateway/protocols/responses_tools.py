"""The tools of a Responses request as chat functions, and a function's call as the item that its tool expects."""

from evo2.core.text import Json
from evo2.gateway.protocols import built_in_tools
from evo2.gateway.protocols.plain_chat import function_tool
from evo2.models.protocols.base import UNPARSED, parse_arguments, pick, present
from evo2.models.protocols.response_items import flat_name

COMPUTERS = ("computer", "computer_use_preview")
CUSTOM_SCHEMA = built_in_tools.schema("input", input={"type": "string", "description": "The tool's whole input."})


def is_hosted(tool: Json) -> bool:
    """Whether the server would run the tool, and not the agent."""
    if tool["type"] == "namespace":
        return any(map(is_hosted, tool["tools"]))
    if tool["type"] == "shell":
        return bool((tool.get("environment") or {}).get("type", "local") != "local")
    return tool["type"] not in ("function", "custom", *COMPUTERS, *built_in_tools.OPENAI)


class ToolSet:
    """The tools on offer, by the names of the functions that stand for them."""

    def __init__(self) -> None:
        self.functions: dict[str, Json] = {}
        self._tools: dict[str, Json] = {}

    def add(self, tool: Json, namespace: str | None = None) -> None:
        """Add a tool that the agent runs, or each tool of a namespace."""
        if tool["type"] == "namespace":
            for each in tool["tools"]:
                self.add(each, tool["name"])
        elif tool["type"] != "tool_search" or tool.get("execution") == "client":  # else every tool is offered anyway
            name = function_name(tool | present(namespace=namespace))
            self._tools[name] = tool | {"namespace": namespace}
            self.functions[name] = function_tool(name, *_describe(tool))
            if tool.get("strict"):
                self.functions[name]["function"]["strict"] = True

    def write_call(self, call: Json) -> Json:
        """The item for a chat tool call. One that its tool cannot take stays a function's, for the agent to refuse."""
        name, text = call["function"]["name"], call["function"]["arguments"]
        tool, arguments = self._tools.get(name, {"type": "function"}), parse_arguments(text)
        head, named = {"call_id": call["id"], "status": "completed"}, {"name": name} | pick(tool, "name", "namespace")
        match tool["type"], arguments:
            case "custom", _:
                given = arguments.get("input", arguments.get(UNPARSED))
                return {"type": "custom_tool_call", **head, **named, "input": given if isinstance(given, str) else text}
            case "local_shell", {"command": list()}:
                return {"type": "local_shell_call", **head, "action": {"env": {}, **arguments, "type": "exec"}}
            case "shell", {"commands": list()}:
                return {"type": "shell_call", **head, "action": arguments}
            case "apply_patch", {"type": "create_file" | "update_file" | "delete_file", "path": str()}:
                return {"type": "apply_patch_call", **head, "operation": arguments}
            case "tool_search", _:
                return {"type": "tool_search_call", **head, "execution": "client", "arguments": arguments}
            case kind, {"actions": [first, *_] as actions} if kind in COMPUTERS:
                done = {"actions": actions} if kind == "computer" else {"action": first}
                return {"type": "computer_call", **head, "pending_safety_checks": [], **done}
        return {"type": "function_call", **head, **named, "arguments": text}


def function_name(tool: Json) -> str:
    """The name of the function that stands for a tool, or for the one that a `tool_choice` names."""
    if tool["type"] in ("function", "custom"):
        return flat_name(tool.get("namespace"), tool["name"])
    return "computer" if tool["type"].startswith("computer") else str(tool["type"])


def _describe(tool: Json) -> tuple[str | None, Json | None]:
    if tool["type"] == "function":
        return tool.get("description"), tool.get("parameters")
    if tool["type"] == "custom":
        grammar = tool.get("format") or {}
        rules = (
            grammar.get("definition") and f"`input` follows this {grammar['syntax']} grammar:\n{grammar['definition']}"
        )
        usage = "Here the tool is a function: put its raw text in the argument `input`."
        return "\n\n".join(filter(None, [tool.get("description"), usage, rules])), CUSTOM_SCHEMA
    description, parameters = built_in_tools.OPENAI[function_name(tool)]
    return tool.get("description") or description, tool.get("parameters") or parameters
