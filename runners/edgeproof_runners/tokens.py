"""The names in a file that generates tokens. They are LiteRT-LM's, and adb/c/token_loop.c's too.

`encode`, if there is one, runs once for a prompt. `prefill_N` and `decode` take N tokens and one.
Every output but the logits is state: it stays on the device, for the input of the same name.
"""

ENCODE, PREFILL, DECODE = "encode", "prefill_", "decode"
TOKENS, POSITIONS, MASK, LOGITS = "tokens", "input_pos", "mask", "logits"
HIDDEN = -30000
"""What a mask adds to the score of a key that may not be seen. Two of them fit half precision."""

PROMPT, REPLY = "prompt", "reply"
"""A sample of a token loop has these, as int32, beside the inputs of `encode`."""
GENERATED = "generated"
"""Its result has the tokens that the model chose by itself, and LOGITS for each of the reply's."""

TIMED_ROUNDS = 5


def is_state(name: str) -> bool:
    return name.startswith(("kv_cache_", "encoded_"))
