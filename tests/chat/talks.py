"""Made-up conversations, in which each word's first letter says whose it is."""

from tokenbeam.chat.conversation import Conversation

TOOL = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Looks a word up.",
        "parameters": {
            "type": "object",
            "properties": {"word": {"type": "string", "description": "The word."}},
            "required": ["word"],
        },
    },
}


def make_conversation(rng, turns=None):
    """The assistant's words begin with a (answers), r (reasoning) or c (calls)."""

    def words(kind):
        found = [f"{kind}{rng.randrange(10_000):04d}" for _ in range(rng.randrange(1, 4))]
        return rng.choice([" ", " é 漢 ", "\n\n"]).join(found)

    has_tools, reasons = rng.random() < 0.4, rng.random() < 0.4

    def answer(**more):
        message = {"role": "assistant", "content": words("a")} | more
        if reasons:
            message["reasoning_content"] = message["thinking"] = words("r")
        return message

    messages = [{"role": "system", "content": words("s")}] if rng.random() < 0.5 else []
    for _ in range(turns or rng.randrange(1, 4)):
        messages.append({"role": "user", "content": words("u")})
        if has_tools and rng.random() < 0.7:
            id = f"id-x{rng.randrange(10**5):05d}".replace("x", "_")
            function = {"name": "look_up", "arguments": {"word": f"c{rng.randrange(10_000):04d}"}}
            call = {"type": "function", "id": id, "function": function}
            messages.append(answer(content="", tool_calls=[call]))
            result = {"role": "tool", "name": "look_up", "tool_call_id": id, "content": words("t")}
            messages.append(result)
        messages.append(answer())
    return Conversation(messages, [TOOL] if has_tools else None)
