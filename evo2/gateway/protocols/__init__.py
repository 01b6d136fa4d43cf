"""The protocols in which agents call the gateway. Each request becomes a chat request, and its reply goes back.

Limits, replay and traces see only that chat form. evo2/models/protocols is the other half, which faces the server.
"""

from evo2.gateway.protocols.base import AgentCall
from evo2.gateway.protocols.chat import ChatCall
from evo2.gateway.protocols.messages import MessagesCall
from evo2.gateway.protocols.responses import ResponsesCall

CALL_ROUTES: dict[str, type[AgentCall]] = {
    "/chat/completions": ChatCall,
    "/messages": MessagesCall,
    "/responses": ResponsesCall,
}
COUNT_ROUTES: dict[str, type[AgentCall]] = {
    "/messages/count_tokens": MessagesCall,
    "/responses/input_tokens": ResponsesCall,
}
