"""A scripted server that also answers at vLLM's endpoints for tokens and adapters."""

from support.fake_openai import Raw, chat_reply


class FakeVllm:
    def __init__(self, script, tokenize=lambda messages: [1, 2, 3]):
        self.script, self.tokenize = script, tokenize
        self.loaded, self.names = {}, []
        self.shift = lambda folder, place: 0.5
        """What an adapter adds to the log-probability at each place of a prompt."""

    def __call__(self, request):
        body = request.body
        match request.path:
            case "/tokenize":
                return {"tokens": self.tokenize(body["messages"])}
            case "/v1/load_lora_adapter":
                self.loaded[body["lora_name"]] = body["lora_path"]
                self.names.append(body["lora_name"])
                return Raw(200, b"Success")
            case "/v1/unload_lora_adapter":
                del self.loaded[body["lora_name"]]
                return Raw(200, b"Success")
            case "/v1/completions":
                folder = self.loaded.get(body["model"])
                places = [
                    {str(token): {"logprob": -3 + (self.shift(folder, place) if folder else 0)}}
                    for place, token in enumerate(body["prompt"][1:])
                ]
                return {"choices": [{"prompt_logprobs": [None, *places]}]}
        reply = self.script(request)
        reply = chat_reply(reply) if isinstance(reply, str) else reply
        if isinstance(reply, dict) and body.get("return_token_ids"):
            reply = {**reply, "prompt_token_ids": [1, 2], "choices": [{**reply["choices"][0], "token_ids": [5, 0]}]}
        return reply
