"""Small conversations in LoCoMo's and LongMemEval's forms, and a scripted embedder."""

import json
import re
import zlib

from support.fake_openai import Raw

TALK = [
    ("Ann", "I adopted a beagle yesterday."),
    ("Bob", "What is the beagle called?"),
    ("Ann", "Biscuit, after my grandmother."),
    ("Bob", "I play the cello in Lisbon."),
]
QUESTIONS = [
    {"question": "Which dog has Ann adopted?", "answer": "a beagle", "category": 4, "evidence": ["D1:1"]},
    {"question": "When did Ann adopt it?", "answer": 2023, "category": 2, "evidence": ["D9:9"]},
    {"question": "Which dog has Bob adopted?", "adversarial_answer": "a beagle", "category": 5},
]


def conversation(name, talk=TALK, questions=QUESTIONS):
    turns = [{"speaker": who, "text": text, "dia_id": f"D1:{at}"} for at, (who, text) in enumerate(talk, 1)]
    sessions = {"speaker_a": "Ann", "session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    return {"sample_id": name, "conversation": sessions, "qa": questions}


def history(name, kind="multi-session", answer=3):
    return {
        "question_id": name,
        "question_type": kind,
        "question": "How many dogs do I have?",
        "answer": answer,
        "question_date": "2023/06/01 (Thu) 10:00",
        "haystack_dates": ["2023/05/20 (Sat) 02:21", "2023/01/02 (Mon) 09:00"],
        "haystack_session_ids": ["answer_1", "other"],
        "haystack_sessions": [
            [{"role": "user", "content": "Now I have three dogs.", "has_answer": True}],
            [{"role": "user", "content": "I have two dogs."}],
        ],
    }


def vector(text):
    """A bag of words."""
    places = [zlib.crc32(word.encode()) % 512 for word in re.findall(r"\w+", text.lower())]
    return [float(places.count(place)) for place in range(512)]


def embedding(chat, embed=vector):
    """A script that also serves embeddings, at a token a word."""

    def script(request):
        if not request.path.endswith("/embeddings"):
            return chat(request)
        texts = request.body["input"]
        data = [{"index": at, "embedding": embed(text)} for at, text in enumerate(texts)][::-1]
        return Raw(200, {"data": data, "usage": {"prompt_tokens": sum(len(text.split()) for text in texts)}})

    return script


def embedded(server):
    return [
        text for request in server.requests if request.path.endswith("/embeddings") for text in request.body["input"]
    ]


def use(toy, suite, rows):
    """Make the world's campaign one of library:retrieval on these rows."""
    (toy.folder / f"{suite}.json").write_text(json.dumps(rows))
    served = {"model": "helper", "base_url": toy.server.url, "retries": 0}
    toy.settings |= {"harness": "library:retrieval", "embedder": served}
    toy.settings |= {"judge": served} if suite == "longmemeval" else {}
    toy.settings["tasks"] = {"suite": suite, "path": f"{suite}.json"}
    toy.config.write_text(json.dumps(toy.settings))
