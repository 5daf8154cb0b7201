"""model.litertlm: the model, its tokenizer, and how LiteRT-LM is to talk to it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof.graph.generation.chat import Chat

# LiteRT-LM gives a message's content as a list of parts, where a text model's template wants text.
_AS_TEXT = """\
{%- set flat = namespace(messages=[]) -%}
{%- for message in messages -%}
{%- if message.content is string or not message.content -%}
{%- set flat.messages = flat.messages + [message] -%}
{%- else -%}
{%- set text = message.content | selectattr("text") | map(attribute="text") | join("") -%}
{%- set flat.messages = flat.messages + [dict(message, content=text)] -%}
{%- endif -%}
{%- endfor -%}
{%- set messages = flat.messages -%}
"""
_PLAIN = "{%- for message in messages -%}{{ message.content }}{%- endfor -%}"
_TRAINING_MARKS = re.compile(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}")


def write_bundle(model: Path, chat: Chat, stops: Sequence[int], context: int, path: Path) -> None:
    from litert_lm_builder.litertlm_builder import LitertLmFileBuilder, TfLiteModelType
    from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

    metadata = LlmMetadata(max_num_tokens=context, jinja_prompt_template=_template(chat))
    metadata.llm_model_type.generic_model.SetInParent()
    if chat.start is not None:
        metadata.start_token.token_ids.ids.append(chat.start)
    for token in stops:
        metadata.stop_tokens.add().token_ids.ids.append(token)
    with TemporaryDirectory(dir=path.parent) as folder, path.open("wb") as file:
        settings, tokenizer = Path(folder, "metadata.pb"), Path(folder, "tokenizer.json")
        settings.write_bytes(metadata.SerializeToString())
        tokenizer.write_text(chat.tokenizer, encoding="utf-8")
        builder = LitertLmFileBuilder()
        builder.add_llm_metadata(str(settings))
        builder.add_hf_tokenizer(str(tokenizer))
        builder.add_tflite_model(str(model), TfLiteModelType.PREFILL_DECODE)
        builder.build(file)


def _template(chat: Chat) -> str:
    words = "".join(
        f"{{%- set {name} = {json.dumps(word, ensure_ascii=False)} -%}}"
        for name, word in chat.words.items()
        if name.isidentifier()
    )
    own = _TRAINING_MARKS.sub(r"{#\1 \2#}", chat.template or _PLAIN)
    return words + _AS_TEXT.rstrip().removesuffix("-%}") + "%}\n" + own
