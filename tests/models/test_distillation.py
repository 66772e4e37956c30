import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import absa_models
from absa_jobs.cli.main import main
from absa_models.inference.model_resolution import read_stored_model
from absa_models.spec import BUNDLED_DIRECTORY, ModelSpec
from absa_models.training import teacher
from absa_models.training.config import TrainConfig
from absa_models.training.datasets import ExtractionDataset
from absa_models.training.distillation import distill_model
from absa_models.training.distillation_dataset import DistillationDataset
from absa_models.training.initialization import initialize_model
from absa_models.training.soft_labels import SoftOpinion
from absa_models.training.teacher import PROJECTED_HIDDEN_SIZE, Teacher, TeacherOutputs
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, Opinion

TINY_SETTINGS = {
    "character_width": "32",
    "bigram_width": "16",
    "n_bigrams": "512",
    "layers": "1,2,a,1",
    "pair_width": "32",
}
CLAUSES = ["物流很快", "物流太慢", "包装很好", "包装太差", "味道很好闻", "价格实惠", "太贵了", "很好用", "很满意"]


def generate_reviews(review_count, seed):
    rng = random.Random(seed)
    return ["，".join(rng.sample(CLAUSES, 3)) for _ in range(review_count)]


def predict_triplets(model, texts):
    predictions = absa_models.load(model).predict(texts)
    return {
        (row["text"], str(opinion["aspect"]), str(opinion["opinion"]), opinion["polarity"])
        for row in predictions
        for opinion in row["opinions"]
    }


def build_tiny_student(rows, tmp_path):
    torch.manual_seed(0)
    return initialize_model(TrainConfig("span-pair", (), tmp_path, encoder="conv", settings=TINY_SETTINGS), rows * 2)


def test_distill_command_trains_student_that_matches_teacher(tmp_path, capsys):
    dump_path = tmp_path / "reviews.csv"
    output_directory = tmp_path / "student"
    texts = [
        *generate_reviews(300, 0),
        "The sound is great.",
        "此用户未填写评价内容",
        "电话13800000000联系",
        "请打13800000000电话",
    ]
    dump_path.write_text("评分;评论内容\n" + "".join(f"5;{text}\n" for text in texts), encoding="gb18030")
    options = ["--encoder", "conv", *(f"--set={name}={value}" for name, value in TINY_SETTINGS.items())]
    options += ["--epochs", "12", "--patience", "12", "--learning-rate", "0.01"]
    options += ["--teacher", str(BUNDLED_DIRECTORY / "zh"), "--save", str(output_directory)]
    assert main(["distill", str(dump_path), *options]) == 0
    assert "against the teacher" in capsys.readouterr().out

    unseen_texts = sorted(set(generate_reviews(100, 1)) - set(texts))
    teacher_triplets = predict_triplets(None, unseen_texts)
    student_triplets = predict_triplets(output_directory, unseen_texts)
    f1 = 2 * len(teacher_triplets & student_triplets) / (len(teacher_triplets) + len(student_triplets))
    assert f1 > 0.9
    assert ModelSpec.read(output_directory).training["teacher"] == ModelSpec.read(BUNDLED_DIRECTORY / "zh").version
    file_names = {path.name for path in output_directory.iterdir()}
    assert file_names == {"model.json", "model.onnx", "model.safetensors", "alphabet.json"}
    assert "8" not in "".join(json.loads((output_directory / "alphabet.json").read_text()))


def test_teacher_resumes_and_aligns_hidden_states_with_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "_CHARACTERS_PER_SHARD", 15)
    backend_class = teacher.TorchBackend
    monkeypatch.setattr(teacher, "TorchBackend", lambda network, _: backend_class(network, "cpu"))
    texts = [*generate_reviews(60, 2), "很好用" * 100]
    stored_model = read_stored_model(BUNDLED_DIRECTORY / "zh")
    outputs = Teacher(stored_model, "cuda").compute_outputs(texts, tmp_path)
    assert outputs.token_end_offsets.tolist() == list(range(1, len("".join(texts)) + 1))
    assert outputs.hidden_states.shape == (len(outputs.token_end_offsets), PROJECTED_HIDDEN_SIZE)
    assert outputs.hidden_states[:250].astype(float).var() == pytest.approx(1, abs=0.2)

    first_shard, *_, last_shard = sorted(tmp_path.iterdir(), key=lambda path: int(path.stem.partition("-")[2]))
    modification_time = first_shard.stat().st_mtime_ns
    last_shard.unlink()
    resumed_outputs = Teacher(stored_model, "cuda").compute_outputs(texts, tmp_path)
    assert first_shard.stat().st_mtime_ns == modification_time
    assert resumed_outputs.rows == outputs.rows
    np.testing.assert_array_equal(resumed_outputs.hidden_states, outputs.hidden_states)


def test_soft_label_loss_is_weighted_sum_of_hard_label_losses(tmp_path):
    def compute_loss(*opinions):
        dataset = ExtractionDataset([LabelledExample("物流很快", opinions, is_safety_issue=False)], tokenizer, spec)
        batch = dataset.build_batch(np.array([0]), "cpu")
        return network.eval().compute_loss(batch).item()

    spec, tokenizer, network = build_tiny_student([LabelledExample("物流很快", ())], tmp_path)
    positive_opinion = Opinion((0, 2), (2, 4), "positive")
    negative_opinion = Opinion((0, 2), (2, 4), "negative")
    soft_opinion = SoftOpinion((0, 2), (2, 4), "positive", soft_label=(0.25, 0, 0.75))
    expected_loss = 0.25 * compute_loss(negative_opinion) + 0.75 * compute_loss(positive_opinion)
    assert compute_loss(soft_opinion) == pytest.approx(expected_loss, rel=1e-5)
    assert compute_loss(replace(soft_opinion, soft_label=(0, 0, 0))) == pytest.approx(compute_loss(), rel=1e-5)
    low_confidence_duplicate = replace(soft_opinion, soft_label=(0, 0, 0.1))
    assert compute_loss(positive_opinion, low_confidence_duplicate) == compute_loss(positive_opinion)


@pytest.mark.parametrize("aspect", [(0, 2), None])
def test_student_score_converges_to_soft_label(tmp_path, aspect):
    rows = [LabelledExample("物流很快", (SoftOpinion(aspect, (2, 4), "positive", soft_label=(0, 0, 0.5)),))]
    spec, tokenizer, network = build_tiny_student(rows, tmp_path)
    batch = ExtractionDataset(rows, tokenizer, spec).build_batch(np.array([0]), "cpu")
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    for _ in range(120):
        optimizer.zero_grad()
        network.eval().compute_loss(batch).backward()
        optimizer.step()
    assert network(batch.ids, batch.mask)["score"].max().item() == pytest.approx(0.5, abs=0.05)


def test_initialize_model_drops_categories_absent_from_labels(tmp_path):
    config = TrainConfig("span-pair", (), tmp_path, start_from="bundled")
    rows = [LabelledExample("太贵了", (Opinion(None, (0, 3), "negative", "price"),))]
    full_spec, _, full_network = initialize_model(config, rows, True)
    pruned_spec, _, pruned_network = initialize_model(config, rows, False)
    assert pruned_spec.categories == ["price"]
    price_index = full_spec.categories.index("price")
    assert torch.equal(pruned_network.pair.weight[4:], full_network.pair.weight[[4 + price_index]])


def test_augment_windows_preserves_opinion_tokens_and_realigns_spans(tmp_path):
    text = "！屏幕和音质很好，但是，太贵了。"
    spans = [((1, 3), (6, 8)), ((4, 6), (6, 8)), (None, (12, 15))]
    rows = [LabelledExample(text, tuple(Opinion(aspect, opinion, "positive") for aspect, opinion in spans))] * 200
    spec, tokenizer, _ = build_tiny_student(rows, tmp_path)
    teacher_outputs = TeacherOutputs([], np.zeros(0), np.zeros((0, PROJECTED_HIDDEN_SIZE)))
    dataset = DistillationDataset(rows, tokenizer, spec, teacher_outputs, torch.nn.Identity())
    batch_indices = np.arange(len(rows))
    _, ids, keep_mask = dataset.augment_windows(batch_indices, np.random.default_rng(0))
    characters = np.array(list(text))
    augmented_texts = {"".join(characters[row_mask]) for row_mask in keep_mask.reshape(len(rows), -1)}
    assert augmented_texts == {text, "！屏幕音质很好但是太贵了"}
    assert (ids != tokenizer([text] * len(rows)).ids).any()
    batch = dataset._collate_windows(batch_indices, ids, keep_mask, "cpu")
    opinion_ids = [
        batch.ids[window, first : last + 1].tolist()
        for window, (first, last) in zip(batch.window, batch.opinion, strict=True)
    ]
    assert opinion_ids == [tokenizer([text[slice(*span)]]).ids.tolist() for _, span in spans] * len(rows)


def test_distill_model_rejects_invalid_input_before_teacher_inference(tmp_path):
    with pytest.raises(AbsaError, match="no setting 'depth'"):
        distill_model(
            BUNDLED_DIRECTORY / "zh",
            generate_reviews(50, 0),
            TrainConfig("span-pair", (), tmp_path / "student", encoder="conv", settings={"depth": "3"}),
        )
    english_texts = [f"The sound of number {index} is great." for index in range(50)]
    with pytest.raises(AbsaError, match="0 distinct reviews are in the teacher's language"):
        distill_model(BUNDLED_DIRECTORY / "zh", english_texts, TrainConfig("span-pair", (), tmp_path / "student"))
    assert not (tmp_path / "student").exists()
