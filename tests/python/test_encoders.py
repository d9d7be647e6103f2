"""BERT as a classifier is transformers', and as an embedding model sentence-transformers'."""

import json

import pytest
import torch
from command import contraflow, refusal, run
from encoders import (
    BERT,
    MINILM,
    PAIRS,
    WORDS,
    assert_same_gradients,
    download_encoder,
    make_encoder,
    read_lines,
    write_labelled,
    write_pairs,
)
from llama_cpp_tools import serving
from peft import LoraConfig, PeftModel, get_peft_model
from reference import our_loss_and_gradients, randomize, write_examples
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertForTokenClassification,
)

ANCHORS, POSITIVES = (list(side) for side in zip(*PAIRS, strict=True))
CLASSIFY = ("--objective", "classify", "--batch", 5)
EMBED = ("--objective", "embed", "--batch", 5)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("data") / "labelled.jsonl")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("data") / "pairs.jsonl")


def load_classifier(folder, **options):
    return AutoModelForSequenceClassification.from_pretrained(folder, **options).double().eval()


def logits_of(model, folder):
    most = model.config.max_position_embeddings
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(
        POSITIVES, padding=True, truncation=True, max_length=most, return_tensors="pt"
    )
    return model(**batch).logits


def class_loss(model, folder):
    return torch.nn.functional.cross_entropy(logits_of(model, folder), torch.arange(5) % 3)


def load_embedder(folder):
    return SentenceTransformer(str(folder), device="cpu").double().eval()


def pair_loss(model, scale=20):
    features = [model.preprocess(side) for side in (ANCHORS, POSITIVES)]
    return MultipleNegativesRankingLoss(model, scale)(features, None)


def assert_same_embeddings(model, scratch, *ours, normalize=False):
    data = write_examples(
        scratch / "texts.jsonl", [{"id": i, "text": t} for i, t in enumerate(POSITIVES)]
    )
    out = ("--out", scratch / "vectors.jsonl", "--overwrite", "--batch", 2)
    contraflow("embed", "--model", *ours, "--data", data, *out)
    lines = read_lines(scratch / "vectors.jsonl")
    assert [line["id"] for line in lines] == list(range(5))
    expected = model.encode(POSITIVES, convert_to_tensor=True, normalize_embeddings=normalize)
    actual = torch.tensor([line["embedding"] for line in lines])
    assert (actual - expected).norm() < 1e-5 * expected.norm()
    return actual


def test_classifier_gradients_on_every_target(labelled, tmp_path):
    folder = make_encoder(tmp_path / "model", BertForSequenceClassification, num_labels=3)
    runs = [("--target", target) for target in contraflow("targets")["targets"]]
    for flags in [*runs, ("--recompute", "--batch", 2)]:
        model = load_classifier(folder)
        ours = our_loss_and_gradients(folder, labelled, tmp_path, *CLASSIFY, *flags)
        assert_same_gradients(ours, class_loss(model, folder), model)


@pytest.mark.parametrize("flags", [("--precision", "bf16"), ("--precision", "int8")])
def test_narrow_gradients_point_where_exact_ones_do(flags, labelled, tmp_path):
    folder = make_encoder(tmp_path / "model", BertForSequenceClassification, num_labels=3)
    runs = [
        our_loss_and_gradients(folder, labelled, tmp_path, *CLASSIFY, *f)[1] for f in ((), flags)
    ]
    exact, narrow = (torch.cat([g[name].flatten() for name in sorted(g)]) for g in runs)
    assert torch.cosine_similarity(exact, narrow, 0) > 0.985 and not torch.equal(exact, narrow)


@pytest.mark.parametrize(
    "kind", [AutoModel.from_config, BertForMaskedLM, BertForTokenClassification]
)
@pytest.mark.parametrize(
    "lora", [(), ("--lora-rank", 2), ("--lora-rank", 2, "--lora-targets", "dense")]
)
def test_transformers_loads_a_trained_classifier(kind, lora, labelled, tmp_path):
    """The last two kinds have another head, and no pooler."""
    base, out = make_encoder(tmp_path / "base", kind), tmp_path / "out"
    train = ("train", "--model", base, "--data", labelled, "--val-data", labelled, "--out", out)
    if "dense" in lora and kind != AutoModel.from_config:
        assert "pooler cannot be trained whole" in refusal(*train, *CLASSIFY, *lora)
        return
    result = contraflow(*train, "--steps", 3, "--lr", 0.01, *CLASSIFY, *lora)
    if lora:
        fresh = load_classifier(base, num_labels=3, ignore_mismatched_sizes=True)
        model = PeftModel.from_pretrained(fresh, out).double().eval()
        assert class_loss(model, out).item() == pytest.approx(result["val_loss"], rel=1e-5)
        contraflow("merge", "--model", base, "--adapter", out, "--out", tmp_path / "merged")
        out = tmp_path / "merged"
    assert not (out / "modules.json").exists()
    model = load_classifier(out)
    assert class_loss(model, out).item() == pytest.approx(result["val_loss"], rel=1e-5)
    contraflow("classify", "--model", out, "--data", labelled, "--out", tmp_path / "labels.jsonl")
    ours = [list(line["probabilities"].values()) for line in read_lines(tmp_path / "labels.jsonl")]
    assert torch.allclose(torch.tensor(ours).double(), logits_of(model, out).softmax(-1), atol=1e-5)


def test_a_classifier_adapter_from_peft(labelled, tmp_path):
    base, adapter = make_encoder(tmp_path / "base"), tmp_path / "adapter"
    config = LoraConfig(task_type="SEQ_CLS", r=3, target_modules="all-linear")
    model = get_peft_model(load_classifier(base, num_labels=3).float(), config)
    randomize((name, p) for name, p in model.named_parameters() if p.requires_grad)
    model.save_pretrained(adapter)
    ours = our_loss_and_gradients(base, labelled, tmp_path, "--adapter", adapter, *CLASSIFY)
    assert_same_gradients(ours, class_loss(model.double().eval(), base), model)


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken"])
def test_embeddings_and_their_gradients(pooling, pairs, tmp_path):
    folder = tmp_path / "model"
    made = load_embedder(make_encoder(tmp_path / "bare")).float()
    made.max_seq_length = 50
    made.save(str(folder))
    file = folder / "1_Pooling" / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "pooling_mode": pooling}))
    model = load_embedder(folder)
    assert_same_embeddings(model, tmp_path, folder)
    ours = our_loss_and_gradients(folder, pairs, tmp_path, *EMBED, "--scale", 7)
    assert_same_gradients(ours, pair_loss(model, 7), model[0].auto_model)


@pytest.mark.parametrize("lora", [(), ("--lora-rank", 2)])
def test_sentence_transformers_loads_what_was_trained(lora, pairs, tmp_path):
    base = make_encoder(tmp_path / "base", BertForMaskedLM)
    train = ("train", "--model", base, "--data", pairs, "--val-data", pairs, *EMBED, *lora)
    for threads in (1, 3):
        out = tmp_path / str(threads)
        result = contraflow(
            *train, "--steps", 12, "--lr", 0.005, "--out", out, "--threads", threads
        )
    weights = "adapter_model.safetensors" if lora else "model.safetensors"
    assert (out / weights).read_bytes() == (tmp_path / "1" / weights).read_bytes()
    assert result["val_loss"] < contraflow("eval", "--model", base, "--data", pairs, *EMBED)["loss"]
    model = load_embedder(out)
    assert pair_loss(model).item() == pytest.approx(result["val_loss"], rel=1e-4)
    vectors = assert_same_embeddings(
        model, tmp_path, *((base, "--adapter", out) if lora else (out,))
    )
    assert torch.allclose(vectors.norm(dim=1), torch.ones(5))
    assert contraflow(*train, "--steps", 1, "--out", out, "--overwrite")["step"] == 1


@pytest.mark.parametrize("name", [MINILM, pytest.param(BERT, marks=pytest.mark.slow)])
def test_published_encoders(name, pairs, labelled, tmp_path):
    folder = download_encoder(name, tmp_path / "model")
    model = load_embedder(folder)
    assert_same_embeddings(model, tmp_path, folder, normalize=True)
    loss, gradients = our_loss_and_gradients(folder, pairs, tmp_path, *EMBED, "--scale", 3)
    older = {"bert.": "", ".gamma": ".weight", ".beta": ".bias"}
    for old, new in older.items():
        gradients = {key.replace(old, new): value for key, value in gradients.items()}
    assert_same_gradients((loss, gradients), pair_loss(model, 3), model[0].auto_model)

    tuned = tmp_path / "tuned"
    contraflow(
        "train", "--model", folder, "--data", labelled, "--out", tuned, "--steps", 1, *CLASSIFY
    )
    (tuned / "training.checkpoint").unlink(missing_ok=True)
    model = load_classifier(tuned)
    ours = our_loss_and_gradients(tuned, labelled, tmp_path, *CLASSIFY)
    assert_same_gradients(ours, class_loss(model, tuned), model)


def test_an_embedding_model_serves_in_llama_cpp_and_trains_from_its_file(pairs, tmp_path):
    folder, file = download_encoder(MINILM, tmp_path / "model"), tmp_path / "model.gguf"
    assert run("export", "--model", folder, "--out", file, "--type", "f32").stderr == ""
    vectors = assert_same_embeddings(load_embedder(folder), tmp_path, file)
    with serving(file, "--embedding") as server:
        for text, vector in zip(POSITIVES, vectors, strict=True):
            served = torch.tensor(server.ask("/v1/embeddings", input=text)["data"][0]["embedding"])
            assert (served - vector).norm() < 0.01  # ggml looks GELU up in a table of f16
    out, data = tmp_path / "out", ("--data", pairs, "--val-data", pairs, "--scale", 3, *EMBED)
    result = contraflow("train", "--model", file, "--out", out, "--steps", 1, *data)
    assert pair_loss(load_embedder(out), 3).item() == pytest.approx(result["val_loss"], rel=1e-4)


def test_a_word_list_as_an_editor_saves_it(tmp_path):
    folder = make_encoder(tmp_path / "model")
    call = ("embed", "--model", folder, "--text", "The road is closing.")
    clean = contraflow(*call)["embedding"]
    (folder / "vocab.txt").write_text("\ufeff" + " \r\n".join(WORDS) + "\r\n\r\n")
    assert contraflow(*call)["embedding"] == clean


def test_what_an_encoder_cannot_do_is_refused(pairs, tmp_path):
    folder = make_encoder(tmp_path / "model")
    model, data = ("--model", folder), ("--data", pairs)
    assert "--objective classify or embed" in refusal("eval", *model, *data)
    assert "cannot write text" in refusal("generate", *model, "--prompt", "a")
    assert "--batch of 2" in refusal("eval", *model, *data, *EMBED, "--batch", 1)
    triples = write_examples(
        tmp_path / "t.jsonl", [{"query": "a", "positive": "b", "negative": "c"}]
    )
    assert '"negative" is ignored' in run("eval", *model, "--data", triples, *EMBED).stderr
    write_examples(triples, [{"anchor": None, "positive": "b"}])
    assert "anchor (null)" in refusal("eval", *model, "--data", triples, *EMBED)
    modules = [
        {"type": f"x.{kind}", "path": path}
        for kind, path in [("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "2_Dense")]
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    assert "Transformer, Pooling and perhaps Normalize" in refusal("embed", *model, "--text", "a")
