"""Small tokenizers in the style of each family, and texts that are hard for them."""

import json
import random
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).parents[2]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")

ALPHABETS = [
    "abcdefghijklmnopqrstuvwxyzABCSTD",
    "0123456789",
    "\u0660\u0661\u0969\u00b2\u00bd\u2167\uff11",  # other numbers
    " ",
    " \t\n\r",
    "\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u2028\u200b\u202f\u3000\ufeff",  # spaces and near ones
    ".,;:!?-_()[]<>|/\\\"'\x00\x7f\u2581\u0120\ufffd",
    "\xe9\xfc\xdf\u017f\u0130\u212b\u2126\ufb01ea\u0301\u0308\u0323\u0327\u0344",  # composition
    "\u1100\u1161\u11a7\u11a8\uac00\ud55c\uae00",  # Hangul
    "\u043f\u0440\u0438\u0432\u0435\u0442\u03b1\u03b2\u03a3",
    "\u0645\u0631\u062d\u0628\u064e\u0651\u05e9\u05dc\u05b8",
    "\u0928\u092e\u0938\u094d\u0924\u0947\u093c\u0958\u0e2a\u0e27\u0e31\u0e48",
    "\u4f60\u597d\u4e16\u754c\u3053\u304b\u3099\u30ab\uf900\U00020000\u3002",
    "\U0001f600\U0001f468\u200d\U0001f469\U0001f3fd\U0001f1ef\U0001f1f5\u2764\ufe0f\U0010ffff",
]
PHRASES = ["'s", "'S", "'ll", "'RE", "'\u017f", " the", "<0x41>", "<|im_", "<s", "\n\n", "<mask"]


def awkward_text(rng, pieces, added=()):
    def piece():
        if rng.random() < 0.2:
            return rng.choice([*PHRASES, *added])
        return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.choice([1, 1, 2, 3, 5, 12])))

    return "".join(piece() for _ in range(pieces))


def prose():
    return (ROOT / "LICENSE").read_text()


def train(tokenizer, specials, alphabet=(), trainer=trainers.BpeTrainer, **options):
    rng = random.Random(0)
    lines = prose().splitlines() + [awkward_text(rng, 20) for _ in range(300)]
    training = trainer(
        vocab_size=2500,
        special_tokens=specials,
        initial_alphabet=list(alphabet),
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator(lines, training)


def byte_level(*steps, normalizer=None, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, [], pre.ByteLevel.alphabet())
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def sentence_piece(normalizer, pre_tokenizer, *last_decoders, byte_fallback=True):
    """The alphabet is limited so that some characters are unknown."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, *last_decoders])
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    train(tokenizer, ["<unk>", "<s>", "</s>", *bytes_], limit_alphabet=110)
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][:3]
    return with_template(Tokenizer.from_str(json.dumps(spec)), "<s> $A")


def with_template(tokenizer, single):
    specials = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single=single, special_tokens=specials)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def gemma():
    tokenizer = sentence_piece(norm.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"))
    runs = [character * count for character in "\n\t▁" for count in range(2, 6)]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in [*runs, "<b>", "\n"]])
    return tokenizer


def llama2():
    normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    tokenizer = sentence_piece(normalizer, None, decoders.Strip(" ", left=1))
    tokenizer.add_tokens([AddedToken("<pad>", normalized=True)])
    return tokenizer


def metaspace(scheme, split=False):
    step = pre.Metaspace(prepend_scheme=scheme, split=split)
    return sentence_piece(None, step, decoders.Strip(" ", left=1))


def llama3():
    steps = pre.Split(Regex(LLAMA3_WORDS), "isolated"), pre.ByteLevel(False, use_regex=False)
    spec = json.loads(with_template(byte_level(*steps, ignore_merges=True), "<s> $A").to_str())
    del spec["model"]["merges"][-500:]  # leaves tokens that only whole words reach
    return Tokenizer.from_str(json.dumps(spec))


def qwen():
    steps = pre.Split(Regex(QWEN_WORDS), "isolated"), pre.ByteLevel(False, use_regex=False)
    tokenizer = byte_level(*steps, normalizer=norm.NFC())
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("e\u0301a")])
    return tokenizer


def stripping_tokens():
    tokenizer = with_template(byte_level(pre.Digits(), pre.ByteLevel(True)), "<s> $A </s>")
    tokenizer.add_tokens(
        [
            AddedToken("<mask>", lstrip=True),
            AddedToken("<mask>>", rstrip=True),
            AddedToken("<|end|>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("\t\t"),
        ]
    )
    return tokenizer


def merged_splits():
    steps = pre.Split(" ", "merged_with_previous"), pre.Split(Regex(r"\d+|e"), "merged_with_next")
    tokenizer = sentence_piece(None, pre.Sequence(list(steps)))
    tokenizer.decoder = None
    return tokenizer


def unknown_token():
    tokenizer = sentence_piece(None, pre.Metaspace(), byte_fallback=False)
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def word_pieces(**normalizer):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=20))
    tokenizer.normalizer = norm.BertNormalizer(**normalizer)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    specials = ["[UNK]", "[CLS]", "[SEP]"]
    train(tokenizer, specials, trainer=trainers.WordPieceTrainer, limit_alphabet=120)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


TRAINED = {
    "bert_uncased": word_pieces,
    "bert_cased": lambda: word_pieces(lowercase=False),
    "bert_accents": lambda: word_pieces(strip_accents=False, handle_chinese_chars=False),
    "gemma": gemma,
    "llama2": llama2,
    "llama2_metaspace": lambda: metaspace("first"),
    "llama2_metaspace_legacy": lambda: metaspace("always"),
    "llama3": llama3,
    "prefix_space": lambda: byte_level(pre.ByteLevel(True)),
    "qwen": qwen,
    "metaspace_split": lambda: metaspace("never", split=True),
    "merged_splits": merged_splits,
    "stripping_tokens": stripping_tokens,
    "unknown_token": unknown_token,
}


def hard_texts(added, count=2000):
    rng = random.Random(1)
    texts = ["", " ", "a", prose(), prose().replace(" ", ""), "e" * 5000, " " * 5000 + "x"]
    texts += ["".join(rng.choices("aehinorst", k=20000)), "a" + "\u0301\u0323" * 500]
    texts += [awkward_text(rng, rng.choice([1, 2, 4, 30]), added) for _ in range(count)]
    return [*texts, awkward_text(rng, 5000, added)]
