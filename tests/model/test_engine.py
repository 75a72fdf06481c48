"""The CPU engine, beside plain PyTorch. `test_against_transformers.py` holds it to transformers."""

import copy
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import hybrid
from hybrid.nn import layers
from hybrid.nn.rows import Rows
from hybrid.runtime.engine import outliers, sessions, stack
from hybrid.runtime.engine.converting import ACTIVATIONS
from hybrid.runtime.prefix_tree import PrefixTrees

TEXTS = [
    "The",
    "A class is an object that",
    "Each statement in the block is run in turn, and the names that it binds stay bound until the end of the block or",
    "If the",
]
BLANKED = ["___", "A ___ is an object that ___.", f"{TEXTS[2]} ___ of them.", "If the ___ is bound, it is used."]
WRITERS = ["t5", "bart", "gpt2", "llama", "bert+cross", "bert+gpt2", "modernbert+aligned", "modernbert+llama"]


def in_int8(model):
    model.bundle.precision = "int8"
    return model


def test_it_has_every_activation():
    assert ACTIVATIONS.keys() == layers.ACTIVATIONS.keys()


@pytest.mark.parametrize("name", ["bert", "electra", "modernbert", "t5-encoder"])
@pytest.mark.parametrize("longest", [1024, 20])
@torch.inference_mode()
def test_it_reads_as_pytorch_does(name, longest, open_tiny, monkeypatch):
    monkeypatch.setattr(stack, "MAX_PAIRS", longest**2)
    bundle = open_tiny(name).bundle
    engine, plain = bundle.runtime().network.encoder, bundle.network.encoder
    assert isinstance(engine, stack.EngineStack)
    documents = [list(range(5, 5 + length)) for length in (1, 90, 7, 8, 30)]
    for rows in Rows.joined(documents, bundle.device), Rows.padded(documents, bundle.device):
        real = rows.columns < rows.end
        ours, theirs = engine.read(rows, keep=True), plain.read(rows, keep=True)
        torch.testing.assert_close(ours.hidden[real], theirs.hidden[real], atol=1e-4, rtol=1e-4)
        for one, other in zip(ours.kv, theirs.kv, strict=True):
            torch.testing.assert_close(*(kv.transpose(2, 3)[:, real] for kv in (one, other)), atol=1e-4, rtol=1e-4)
        wanted = real & (rows.tokens == 20)
        torch.testing.assert_close(engine.read(rows, wanted=wanted).hidden, theirs.hidden[wanted], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", WRITERS)
def test_it_writes_as_pytorch_does_and_warns_of_nothing(name, open_tiny):
    engine, plain = open_tiny(name), open_tiny(name, backend="sdpa")
    assert engine.bundle.runtime().on_engine and not plain.bundle.runtime().on_engine
    with warnings.catch_warnings(action="error"):
        for settings in {"temperature": 0}, {"beams": 3}:
            assert engine.generate(TEXTS, max_tokens=8, **settings) == plain.generate(TEXTS, max_tokens=8, **settings)
        scores = [model.score(" is bound to it", given="The name").logprob for model in (engine, plain)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize("name", WRITERS)
def test_in_int8_a_text_gets_the_same_alone_and_in_a_batch(name, open_tiny):
    model = in_int8(open_tiny(name))
    for settings in {"temperature": 1.0, "seed": 0}, {"beams": 3}:
        alone = [model.generate(text, max_tokens=12, **settings) for text in TEXTS]
        assert model.generate(TEXTS, max_tokens=12, **settings) == alone
    assert torch.equal(model.embed(TEXTS), torch.stack([model.embed(text) for text in TEXTS]))
    if model.bundle.fills:
        for together, text in zip(model.fill(BLANKED, max_tokens=4), BLANKED, strict=True):
            [alone] = model.fill(text, max_tokens=4)
            assert (together[0].text, together[0].logprob) == (alone.text, pytest.approx(alone.logprob, abs=1e-4))


@pytest.mark.parametrize("bits", [8, 7])
def test_int8_stays_near_float32(bits, open_tiny, monkeypatch):
    if bits > sessions.int8_bits():
        pytest.skip("8-bit weights overflow on this processor, which is given 7")
    exact = open_tiny("modernbert").embed(TEXTS)
    monkeypatch.setattr(sessions, "int8_bits", lambda: bits)
    rough = in_int8(open_tiny("modernbert")).embed(TEXTS)
    assert 0 < (rough - exact).norm() / exact.norm() < 0.05


def test_int8_stays_near_transformers_where_values_are_rotated_in_their_weights(tiny, tmp_path):
    """That needs a head to be as wide as the rotation."""
    reference = transformers.GPT2LMHeadModel.from_pretrained(tiny("gpt2"), n_head=1).eval()
    for part in reference, transformers.AutoTokenizer.from_pretrained(tiny("gpt2")):
        part.save_pretrained(tmp_path)
    tokens, runtime = list(range(10, 30)), hybrid.load(tmp_path, quantize="int8").bundle.runtime()
    with torch.inference_mode():
        cache, expected = PrefixTrees(runtime, runtime.network.decoder, 1), reference(torch.tensor([tokens])).logits[0]
        logits = runtime.network.head(cache.states([cache.trees[0].add(tokens)]))
    assert (logits - expected).norm() / expected.norm() < 0.05


@torch.inference_mode()
def test_the_branches_of_a_trees_first_pass_have_their_own_positions(tiny):
    with torch.inference_mode(False):
        runtime = hybrid.load(tiny("llama"), "cpu").bundle.runtime()
    reference, paths = transformers.LlamaForCausalLM.from_pretrained(tiny("llama")), [[10, 11, 12], [10, 13, 14]]
    cache = PrefixTrees(runtime, runtime.network.decoder, 1)
    logits = runtime.network.head(cache.states([[cache.trees[0].add(path)[-1] for path in paths]]))
    torch.testing.assert_close(logits, reference(torch.tensor(paths)).logits[:, -1], atol=1e-4, rtol=0)


def test_int8_predicts_from_a_first_token_that_has_massive_activations(tiny, tmp_path, monkeypatch):
    """The first MLP writes a huge value in one channel of every token, and the last takes it away, as in SmolLM2."""
    config = transformers.AutoConfig.from_pretrained(tiny("llama"), mlp_bias=True)
    reference = transformers.LlamaForCausalLM.from_pretrained(tiny("llama"), config=config).eval()
    with torch.no_grad():
        for layer, sign in zip(reference.model.layers, (1, -1), strict=True):
            for linear in layer.mlp.gate_proj, layer.mlp.up_proj:
                linear.weight[0], linear.bias[0] = 0, 50
            layer.mlp.down_proj.weight[:, 0] = sign * torch.eye(32)[0]
        tokens = torch.arange(10, 30)[:, None]
        expected = reference(tokens).logits[:, 0]
    for part in reference, transformers.AutoTokenizer.from_pretrained(tiny("llama")):
        part.save_pretrained(tmp_path / "model")

    def error(cache):
        monkeypatch.setenv("HYBRID_CACHE", str(tmp_path / cache))
        bundle = hybrid.load(tmp_path / "model", quantize="int8").bundle
        runtime = bundle.runtime()
        with torch.inference_mode():
            return (
                bundle.start(runtime, [[]] * 20, tokens.tolist(), 1, 1).step(None) - expected
            ).norm() / expected.norm()

    assert error("mended") < 0.06
    monkeypatch.setattr(outliers, "MOST", 0)
    assert error("plain") > 0.3


def test_a_draft_that_grows_is_not_read_again(open_tiny, monkeypatch):
    model, rows, real = in_int8(open_tiny("llama")), [], stack.EngineStack.extend
    longer = f"{TEXTS[2]} the next one"
    expected = copy.deepcopy(model).generate(longer, max_tokens=8, temperature=1.0, seed=0)
    model.generate(TEXTS[2], max_tokens=1)
    monkeypatch.setattr(stack.EngineStack, "extend", lambda *given: rows.append(given[2].shape[1]) or real(*given))
    assert model.generate(longer, max_tokens=8, temperature=1.0, seed=0) == expected
    assert rows[0] == len(model.bundle.tokenizer.encode_piece(" the next one"))


def test_no_earlier_prompt_changes_a_bit_of_a_later_one(open_tiny):
    """A draft is typed, cut and branched from. Some of its trees end, and some stay in use beside later ones."""
    bundle, rng = in_int8(open_tiny("llama")).bundle, random.Random(0)
    runtime, fresh = bundle.runtime(), copy.deepcopy(bundle).runtime()

    @torch.inference_mode()
    def states(cache, tokens):
        return cache.states([cache.trees[0].add(tokens)])

    draft, in_use, memories = list(range(10, 50)), [], []
    for _ in range(30):
        draft = draft[: len(draft) - rng.choice([0, 0, 1, 3, len(draft) // 2])] + rng.sample(range(10, 400), 4)
        fresh.prompts.clear()
        pair = [PrefixTrees(each, each.network.decoder, 1) for each in (runtime, fresh)]
        assert torch.equal(*(states(cache, draft) for cache in pair))
        memories.append(pair[0].hidden)
        for caches, tokens in (pair, draft), *in_use:
            branch = [*tokens, *rng.sample(range(10, 400), 2)]
            assert torch.equal(*(states(cache, branch) for cache in caches))
        in_use = [(pair, draft)] if rng.random() < 0.3 else []
        del pair, caches
    assert 3 < len({each.data_ptr() for each in memories}) < 25  # some were taken over, and some copied


@pytest.mark.parametrize("name", ["modernbert+aligned", "modernbert+llama"])
@torch.inference_mode()
def test_rows_that_have_written_the_same_tokens_run_once(name, open_tiny, monkeypatch):
    bundle, rows, real = open_tiny(name).bundle, [], stack.EngineStack.extend
    session = bundle.start(bundle.runtime(), [bundle.format.source([[11, 12], [13]])], [[]], 4, 3)

    def extend(engine, binding, x, *rest):
        rows.extend([] if engine.config.causal else [x.shape[1]])
        return real(engine, binding, x, *rest)

    monkeypatch.setattr(stack.EngineStack, "extend", extend)
    session.step(None)
    scores = session.step(torch.tensor([20, 21, 20, 20]))
    assert torch.equal(scores[0], scores[3]) and not torch.equal(scores[0], scores[1])
    session.select([3, 1, 0, 2])
    session.step(torch.tensor([30, 30, 31, 31]))
    assert rows == [1, 2 * 2, 2 * 3]  # a token has a content row, and then a query row


@torch.inference_mode()
def test_what_a_search_has_read_is_not_read_again_and_is_the_same_alone_and_in_a_batch(open_tiny):
    with torch.inference_mode(False):
        bundle = in_int8(open_tiny("modernbert+llama")).bundle
        runtime = bundle.runtime()
    sources = [bundle.format.source([range(20, end), [13]]) for end in (30, 24, 41)]

    def read_on(batch):
        """Each source's beams write two tokens more than the last one's."""
        session, tokens = bundle.start(runtime, batch, [[]] * len(batch), 2, 8), None
        for step in range(7):
            session.step(tokens)
            rows = [2 * at + beam for at, it in enumerate(batch) if step < 2 + 2 * sources.index(it) for beam in (1, 0)]
            if not (batch := [batch[row // 2] for row in rows[::2]]):
                break
            session.select(rows)
            tokens = torch.tensor([100 + step, 200 + step] * len(batch))
        for _, cache in sorted(bundle.causal_caches(runtime, session).items()):
            [tree], plain = cache.trees, PrefixTrees(runtime, cache.stack, 1)
            node, path = tree.done - 1, [50, 51]
            while node >= 0:
                node, path = tree.parents[node], [tree.tokens[node], *path]
            nodes = tree.add(path)
            assert len(tree.tokens) - tree.done == 2
            yield (states := cache.states([nodes]))
            torch.testing.assert_close(states, plain.states([plain.trees[0].add(path)]), atol=0.1, rtol=0)

    for together, source in zip(read_on(sources), sources, strict=True):
        [alone] = read_on([source])
        assert torch.equal(together, alone)


def test_heads_of_any_size_decode_as_in_transformers(tiny, tmp_path):
    config = transformers.AutoConfig.from_pretrained(tiny("llama"), head_dim=6, initializer_range=0.3)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    torch.manual_seed(0)
    reference = transformers.LlamaForCausalLM(config).eval()
    for part in reference, tokenizer:
        part.save_pretrained(tmp_path)
    tokens, bundle = list(range(10, 20)), hybrid.load(tmp_path, "cpu").bundle
    with torch.inference_mode():
        session = bundle.start(bundle.runtime(), [[]], [tokens[:7]], 1, 4)
        steps = [session.step(each) for each in (None, *torch.tensor(tokens[7:])[:, None])]
        torch.testing.assert_close(torch.cat(steps), reference(torch.tensor([tokens])).logits[0, 6:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["t5", "modernbert+llama"])
def test_threads_can_share_a_model(name, open_tiny):
    model, serial = in_int8(open_tiny(name)), in_int8(open_tiny(name))

    def work(model, at):
        return model.generate(TEXTS[at], max_tokens=6, temperature=0), model.fill(BLANKED[at], max_tokens=3)[0].text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [model] * 8, [0, 1, 2, 3] * 2)) == [work(serial, at) for at in range(4)] * 2


def test_it_follows_the_number_of_threads(open_tiny):
    model, before = open_tiny("bert"), torch.get_num_threads()
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            session = model.bundle.runtime().network.encoder.session()
            assert session.get_session_options().intra_op_num_threads == threads
    finally:
        torch.set_num_threads(before)


def test_a_search_leaves_the_threads_to_the_engine_and_gives_them_back(open_tiny, monkeypatch):
    model, before, seen, real = open_tiny("modernbert+aligned"), torch.get_num_threads(), set(), stack.Binding.run

    def run(binding, *given):
        seen.add((torch.get_num_threads(), binding.session.get_session_options().intra_op_num_threads))
        real(binding, *given)

    monkeypatch.setattr(stack.Binding, "run", run)
    try:
        torch.set_num_threads(2)
        runtime = model.bundle.runtime()
        model.fill(BLANKED[1], max_tokens=2)
        assert {torch.get_num_threads() for _ in model.stream("The", max_tokens=4, seed=0)} == {2}
        assert seen == {(1, 2)} and model.bundle.runtime() is runtime
    finally:
        torch.set_num_threads(before)
