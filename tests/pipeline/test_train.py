import json

import pytest

from raywyck.generator.model import load_model
from tests.helpers import one_line
from tests.pipeline.runs import table, training_table

SMALL = ["--epochs", 10, "--batch-size", 8, "--width", 64, "--latent-size", 8]


def test_two_workers_train_the_model_that_one_does_and_it_screens(cli, shared_ray, tmp_path):
    genes, histories = training_table(tmp_path / "genes.csv"), []
    for workers in (1, 2):
        code, out, _ = cli(
            "train", genes, *SMALL, "--workers", workers, "--out", tmp_path / f"model{workers}"
        )
        metrics = json.loads((tmp_path / f"model{workers}/metrics.json").read_text())
        assert code == 0 and "space_group_accuracy: 100.0%" in out
        assert (metrics["training_genes"], metrics["validation_genes"]) == (77, 19)
        histories.append([epoch["reconstruction"] for epoch in metrics["history"]])
    assert histories[0][-1] < histories[0][0] / 3
    assert histories[1] == pytest.approx(histories[0], rel=0.02)

    model = tmp_path / "model2"
    assert {file.name for file in model.rglob("*") if file.is_file()} == {
        "model.json",
        "metrics.json",
        "weights.safetensors",
    }
    before = load_model(str(model)).digest()
    assert "already trained" in cli("train", genes, *SMALL, "--out", model)[2]
    one_line(cli("train", genes, *SMALL, "--seed", 1, "--out", model), "other seed")
    assert load_model(str(model)).digest() == before

    options = ["--model", model, "--keep-known", "--no-bundled-known", "--candidates", 6]
    assert cli("screen", *options, "--out", tmp_path / "run")[0] == 0
    rows = table(tmp_path / "run")
    assert len(rows) == 6 and not all(row["novel"] for row in rows)  # training genes are known
