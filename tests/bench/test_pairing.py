import pytest

import hybrid
from hybrid.bench import main, pairing
from hybrid.objectives import Example


def losses(capsys):
    """Each model's lowest held-out loss."""
    rows = [list(map(str.strip, line.split("|")[1:-1])) for line in capsys.readouterr().out.splitlines()[2:]]
    return {name: min(float(row[2]) for row in rows if row[0] == name) for name, *_ in rows}


def test_each_decoder_meets_its_peer_once(tiny, capsys):
    encoder, gpt2 = str(tiny("roberta")), str(tiny("gpt2"))
    sizes = ["--steps", "2", "--documents", "3", "--held-out", "1", "--lr", "1e-3"]
    main(["pairing", "--encoder", encoder, "--decoders", "cross", "shared", gpt2, *sizes])
    ours, theirs = "Hybrid, {}".format, "transformers, {}".format
    assert list(losses(capsys)) == [ours("cross"), theirs(encoder), ours("shared"), ours(gpt2), theirs(gpt2)]


def test_with_the_same_weights_both_have_the_same_loss(tiny, tmp_path):
    model = hybrid.pair(tiny("roberta"), "cross", device="cpu")
    model.save(tmp_path)
    peer, loss = pairing._theirs(str(tiny("roberta")), str(tiny("roberta")), model.bundle)
    peer.load_state_dict(type(peer).from_pretrained(tmp_path).state_dict())
    examples = [Example([0, 50, 51, 52, 2], [60, 2]), Example([0, 53, 2], [61, 62, 63, 2])]
    assert loss(examples).item() == pytest.approx(pairing._ours(model.bundle)[1](examples).item(), abs=1e-4)


@pytest.mark.hub
@pytest.mark.slow
def test_a_cross_pairing_learns_sooner_than_an_encoder_decoder_model(capsys):
    main(["pairing", "--decoders", "cross", "--lr", "3e-4"])
    ours, theirs = losses(capsys).values()
    assert ours < theirs
