import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raywyck.crystal.elements import AVOIDED, SUPPORTED
from raywyck.crystal.gene import Gene
from raywyck.crystal.groups import LETTERS, group
from raywyck.errors import InputError
from raywyck.generator.density import fit_density
from raywyck.generator.encoding import decode, element_features, encode
from raywyck.generator.losses import Losses, accuracies, losses
from raywyck.generator.model import load_model
from raywyck.generator.sampling import Loss, Sampler
from raywyck.generator.training import Training, split
from raywyck.generator.vae import Architecture, PaddedVAE
from raywyck.settings import TrainSettings
from raywyck.storage import Location

SMALL = Architecture(n_slots=4, max_count=3, latent_size=8, width=64)
GENES = [
    Gene.parse(*gene).canonical()
    for gene in [
        (229, "Fe:2a"),
        (225, "Na:4a Cl:4b"),
        (47, "Na:1a Cl:8A"),
        (62, "Ca:4c Ti:4a O:4c,8d"),
        (14, "Al:2a Na:2b,4e F:4e,4e,4e"),
        (225, "Cs:8c Na:4a Y:4b Cl:24e"),
    ]
]


@pytest.fixture(scope="module")
def model():
    return load_model("bundled")


@st.composite
def genes(draw):
    positions = group(number := draw(st.integers(1, 230))).positions
    letters = draw(st.lists(st.sampled_from([*positions]), min_size=1, max_size=6))
    letters = [x for i, x in enumerate(letters) if positions[x].freedom or x not in letters[:i]]
    return Gene.of(number, [(draw(st.sampled_from([1, 8, 26, 94])), letter) for letter in letters])


@given(st.lists(genes(), min_size=1, max_size=4))
def test_encoding_then_decoding_returns_the_gene(drawn):
    assert decode(encode(drawn, 5)) == drawn


def test_the_input_is_the_papers_padded_matrix():
    (matrix,) = PaddedVAE.untrained(SMALL).padded_matrix(encode([GENES[3]], 4))
    one_hots, ratios, atoms, features, counts = matrix.split([95, 1, 1, 91, 27], dim=1)
    assert one_hots[:3].argmax(dim=1).tolist() == [20, 22, 8]
    assert ratios[:, 0].tolist() == pytest.approx([0.2, 0.2, 0.6, 0])
    assert atoms[:, 0].expm1().tolist() == pytest.approx([4, 4, 12, 0])
    assert features.sum(dim=1).tolist() == [9, 9, 9, 0]
    assert counts[2, :4].tolist() == [0, 0, 1, 1]
    assert not matrix[3].any()


def test_alike_elements_share_more_features():
    features = element_features()
    assert features[11] @ features[19] > features[11] @ features[8] + 3  # Na and K, against Na and O


@pytest.mark.parametrize("name", Losses._fields)
def test_each_loss_has_a_gradient_back_to_the_input_layer(name):
    vae, encoded = PaddedVAE.untrained(SMALL), encode(GENES, 4)
    getattr(losses(vae(encoded, torch.zeros(6, 8)), encoded, vae.amounts(encoded)), name).backward()
    assert vae.read_slot.weight.grad.isfinite().all() and vae.read_slot.weight.grad.any()


def test_even_an_untrained_decoder_uses_only_the_groups_letters():
    torch.manual_seed(0)
    decoded = PaddedVAE.untrained(SMALL).generate(5 * torch.randn(300, 8))
    assert len(decoded.groups.unique()) > 20
    for index, counts in zip(decoded.groups.tolist(), decoded.counts.amax(dim=1).tolist(), strict=True):
        positions = group(index + 1).positions
        assert all(
            n == 0 or (x in positions and (n == 1 or positions[x].freedom))
            for x, n in zip(LETTERS, counts, strict=True)
        )


def training(epochs):
    return Training(SMALL, TrainSettings(data="-", out="-", epochs=epochs), lambda vae: vae)


def test_one_model_learns_genes_of_one_to_four_elements():
    run, encoded = training(150), encode(GENES, 4)
    assert accuracies(run.vae, encoded)["gene_accuracy"] == 0
    for _ in range(150):
        run.run_epoch(encoded, 0, 1)
    assert decode(run.vae.generate(run.vae.posterior(encoded)[0])) == GENES
    assert set(accuracies(run.vae, encoded).values()) == {1}


def test_a_restored_training_takes_the_same_steps():
    first, second, encoded = training(4), training(4), encode(GENES, 4)
    first.run_epoch(encoded, 0, 1)
    second.restore(first.save())
    for run in (first, second):
        run.run_epoch(encoded, 0, 1)
    assert first.save() == second.save()


def test_the_split_is_80_to_20_and_shares_nothing():
    encoded = encode([Gene.of(1, [(z, "a")]) for z in range(1, 51)], 1)
    parts = [set(part.numbers.flatten().tolist()) for part in split(encoded, 0)]
    assert [len(part) for part in parts] == [40, 10] and not parts[0] & parts[1]


def test_the_density_follows_the_latents():
    generator = torch.Generator().manual_seed(0)
    latents = torch.randn(400, 2, generator=generator) * 0.1 + torch.tensor(
        [[-5.0, 0]] * 100 + [[5.0, 1]] * 300
    )
    samples = fit_density(latents, torch.full((400, 2), 1e-4), generator).sample(4000, generator)
    assert (samples[:, 0] > 0).float().mean() == pytest.approx(0.75, abs=0.03)
    assert ((samples[:, 0].abs() - 5).abs() < 0.5).float().mean() > 0.99


def test_samples_are_seeded_canonical_and_within_bounds(model):
    allowed = set(SUPPORTED) - AVOIDED
    samples = Sampler(model, allowed, [], 0, seed=1).sample(0)
    valid = [sample for sample in samples if isinstance(sample, Gene)]
    assert len(valid) > len(samples) / 2 and Loss.FIXED_SITE_TWICE in samples
    assert {len(gene.elements) for gene in valid} >= {2, 3, 4}
    assert all(g == g.canonical() and set(g.elements) <= allowed and g.n_atoms <= 20 for g in valid)
    assert samples == Sampler(model, allowed, [], 0, seed=1).sample(0)
    assert samples != Sampler(model, allowed, [], 0, seed=0).sample(1)


def test_noise_moves_samples_away_from_the_given_crystal(model):
    still, noisy = (Sampler(model, SUPPORTED, [GENES[3]], noise, 0).sample(0) for noise in (0, 0.7))
    assert set(still) == {GENES[3]}
    assert 0 < noisy.count(GENES[3]) < len(noisy) / 2


def test_a_model_folder_round_trips_and_damage_is_named(model, tmp_path):
    dataclasses.replace(model, max_atoms=7).save(Location.of(tmp_path), {})
    loaded = load_model(str(tmp_path))
    assert loaded.weights() == model.weights() and loaded.max_atoms == 7
    (tmp_path / "weights.safetensors").write_bytes(model.weights()[:1000])
    with pytest.raises(InputError, match="damaged"):
        load_model(str(tmp_path))
    (tmp_path / "model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer raywyck"):
        load_model(str(tmp_path))
