"""The protocols in which Evo2 calls a server. Each turns a chat request into its own form, and its reply back.

evo2/gateway/protocols is the other half: the same protocols, as agents speak them to Evo2.
"""

from evo2.models.protocols.base import ServerProtocol
from evo2.models.protocols.chat import ChatProtocol
from evo2.models.protocols.messages import MessagesProtocol
from evo2.models.protocols.responses import ResponsesProtocol

SERVER_PROTOCOLS: dict[str, type[ServerProtocol]] = {
    "chat": ChatProtocol,
    "messages": MessagesProtocol,
    "responses": ResponsesProtocol,
}
