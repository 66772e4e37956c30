"""Throughput of each interface and of the baselines, measured on the same machine in one run."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import absa_models
from absa_models.backends.torch_backend import TorchBackend
from absa_models.networks.encoders import PretrainedEncoder
from absa_models.networks.weights import load_network
from absa_models.spec import BUNDLED_DIRECTORY, SPEC_FILE, ModelSpec
from absa_models.text.token_features import load_tokenizer
from absa_models.text.tokenization import Tokenizer
from absa_models.text.windows import pad_windows
from absa_models.training.export import write_model
from benchmarks.baseline import BATCH_SIZE, load_encoder
from benchmarks.corpus import generate_spliced_texts, load_real_texts, write_dump
from benchmarks.measure import ABSA_EXECUTABLE, measure_command
from recipes.chinese import BERT_ENCODER


def print_throughput(title: str, texts: Sequence[str], seconds: float, suffix: str = "", language: str = "") -> None:
    """Print reviews per second, and tokens per second if `language` names a bundled tokenizer."""
    if language:
        token_count = len(load_tokenizer(BUNDLED_DIRECTORY / language)(texts).ids)
        suffix += f", {token_count / seconds:,.0f} tokens/s"
    reviews_per_second = len(texts) / seconds
    print(f"{title}: {len(texts):,} reviews, {seconds:.1f} s, {reviews_per_second:,.1f} reviews/s{suffix}", flush=True)


def benchmark_function(
    title: str, predict_batch: Callable[[list[str]], object], texts: list[str], batch_size: int, language: str = ""
) -> None:
    """Time `predict_batch` on `texts` in this process, after one warm-up call."""
    predict_batch(texts[:2])
    start_time = time.monotonic()
    for offset in range(0, len(texts), batch_size):
        predict_batch(texts[offset : offset + batch_size])
    print_throughput(title, texts, time.monotonic() - start_time, language=language)


def benchmark_command(
    title: str, texts: list[str], build_command: Callable[[Path, Path], list[object]], language: str = ""
) -> None:
    """Time the command `build_command(dump_path, output_path)` on a dump of `texts`, including start-up."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        dump_path = write_dump(Path(temporary_directory, "reviews.csv"), texts)
        usage = measure_command(*build_command(dump_path, Path(temporary_directory, "output")))
    print_throughput(title, texts, usage.seconds, f", {usage.peak_gigabytes:.1f} GB", language)


def _build_run_command(dump_path: Path, output_path: Path, model: object = "bundled") -> list[object]:
    return [ABSA_EXECUTABLE, "run", dump_path, "--warehouse", output_path, "--model", model]


def _run_padded_batch(backend: TorchBackend, tokenizer: Tokenizer, texts: list[str]) -> object:
    """Run `texts` as one batch, padded to the longest text."""
    tokens = tokenizer(texts)
    lengths = np.diff(tokens.text_offsets).clip(max=254)
    return backend(*pad_windows(tokenizer, tokens.ids, tokens.text_offsets[:-1], lengths, lengths.max() + 2))


def benchmark_bert(teacher_directory: Path, texts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as encoder_directory:
        encoder = load_network(teacher_directory).encoder
        assert isinstance(encoder, PretrainedEncoder)
        encoder.model.save_pretrained(encoder_directory)
        AutoTokenizer.from_pretrained(BERT_ENCODER).save_pretrained(encoder_directory)
        benchmark_function("BERT-base, baseline", load_encoder(encoder_directory), texts[:192], BATCH_SIZE)
        baseline_command = [sys.executable, "-m", "benchmarks.baseline", encoder_directory]
        benchmark_command("BERT-base, predict_batch_udf", texts[:256], lambda *paths: [*baseline_command, *paths])
    # The recipe stores its teacher in float32 without a graph, and the engine serves int8.
    with tempfile.TemporaryDirectory() as model_directory:
        spec = ModelSpec.read(teacher_directory)
        write_model(Path(model_directory), spec, load_tokenizer(teacher_directory), load_network(teacher_directory))
        predict = absa_models.load(model_directory).predict_arrow
        benchmark_function("BERT-base, our engine", predict, texts[:1000], 20_000)
        benchmark_command("BERT-base, absa run", texts[:1000], partial(_build_run_command, model=model_directory))


def benchmark_bundled_model(language: str, texts: list[str], large_dump_size: int) -> None:
    """Time the bundled model of `language`. Spliced texts extend `texts` to `large_dump_size` for the largest run."""
    title = f"Bundled {language}"
    model_directory = BUNDLED_DIRECTORY / language
    model = absa_models.load()
    backend = TorchBackend(load_network(model_directory), "cpu")
    run_baseline = partial(_run_padded_batch, backend, load_tokenizer(model_directory))
    benchmark_function(f"{title}, baseline", run_baseline, texts[:640], BATCH_SIZE)
    benchmark_function(f"{title}, our engine", model.predict_arrow, texts[:40_000], 20_000, language)
    usage = measure_command(ABSA_EXECUTABLE, "predict", texts[0])
    print(f"{title}, absa predict on one review: {usage.seconds:.1f} s")
    benchmark_command(f"{title}, absa run", texts[:1000], _build_run_command)
    extended_texts = [*texts, *generate_spliced_texts(texts, large_dump_size - len(texts), seed=0)]
    benchmark_command(f"{title}, absa run", extended_texts[:large_dump_size], _build_run_command, language)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument(
        "--bert",
        type=Path,
        default=Path("build/bundled/zh-teacher"),
        help=f"directory of an extractor whose encoder is {BERT_ENCODER}",
    )
    options = parser.parse_args()
    if not (options.bert / SPEC_FILE).exists():
        parser.error(
            f"--bert {options.bert} has no {SPEC_FILE}. Build it with: python -m recipes.bundled DATA zh --teacher-only"
        )
    chinese_texts = load_real_texts(options.data_directory, "zh")
    benchmark_bert(options.bert.absolute(), chinese_texts)
    benchmark_bundled_model("zh", chinese_texts, 100_000)
    benchmark_bundled_model("en", load_real_texts(options.data_directory, "en"), 30_000)


if __name__ == "__main__":
    main()
