"""A property test of erasure: random orders of run, forget, rollback and label import.

Set ABSA_TEST_ERASURE_SEEDS to a list such as 1,2,3 to try other seeds. Every fourth seed, from 3, uses S3.
"""

import json
import os
import random
import uuid
from dataclasses import dataclass, field

import pytest

from absa_jobs.cli.main import main
from tests.fixtures import HEADER, WarehouseFixture
from tests.jobs.stored_bytes import find_text, read_stored_contents

SEEDS = [int(seed) for seed in os.environ.get("ABSA_TEST_ERASURE_SEEDS", "0").split(",")]
ID_FORMATS = ("R{}", "R2XK91LQ{}", "")
OPERATIONS = ["run"] * 3 + ["forget"] * 5 + ["rollback", "import"] * 2
REVIEW_COUNT = 40


@dataclass
class Review:
    """A review in which every text contains the unique word `marker`."""

    review_id: str
    product_id: str
    date: str
    marker: str
    version: int = 0
    has_follow_up: bool = False

    @property
    def text(self):
        return f"{self.marker}的包装很差，这是第{self.version + 1}次写评价"

    def build_row(self):
        follow_up = f"{self.marker}又坏了" if self.has_follow_up else ""
        return [self.review_id, self.product_id, 2, self.date, self.text, follow_up]


@dataclass
class Simulation:
    """A shop that exports cumulative dumps and labels, which still contain the reviews that were erased."""

    fixture: object
    rng: random.Random
    id_format: str
    """Empty for a shop whose reviews have no ids."""
    reviews: list = field(default_factory=list)
    erased_reviews: list = field(default_factory=list)
    label_rows: list = field(default_factory=list)
    dump_count: int = 0

    def run_command(self, *arguments):
        return main([*arguments, "--warehouse", str(self.fixture.warehouse.root)])

    def create_reviews(self, count):
        for index in range(len(self.reviews), len(self.reviews) + count):
            marker = "".join(chr(self.rng.randrange(0x5000, 0x9000)) for _ in range(5))
            date = f"2026-{self.rng.choice([10, 11])}-{self.rng.randint(13, 15)}"
            # Every id occurs under two products.
            self.reviews.append(Review(self.id_format.format(index // 2 + 100), f"P{index % 2}", date, marker))

    def run_dump(self):
        """Load a cumulative dump with new reviews, edits and malformed records, sometimes under a new source name."""
        self.dump_count += 1
        self.create_reviews(4 if self.reviews else REVIEW_COUNT)
        source = self.rng.choice(["default", "default", f"shop{self.dump_count}"])
        for review in self.rng.sample(self.reviews, 10):
            # Without an id an edit is another review, and so is one with a short id under another source.
            is_identifiable = len(review.review_id) >= 10 or (review.review_id and review not in self.erased_reviews)
            review.version += bool(is_identifiable)
            review.has_follow_up |= self.rng.random() < 0.5
        malformed_reviews = [self.rng.choice(self.reviews), *self.rng.sample(self.erased_reviews or self.reviews, 1)]
        rows = [review.build_row() + ["多", "多"] * (review in malformed_reviews) for review in self.reviews]
        self.rng.shuffle(rows)
        dump = self.fixture.write_dump(f"d-2026-12-{self.dump_count:02}.csv", rows, (*HEADER, "追评"))
        assert not self.fixture.run_pipeline(dump, source=source).errors
        stored_rows = str([self.fixture.read_texts(), self.fixture.read_rows("quarantine")])
        assert all(review.text in stored_rows for review in self.reviews if review not in self.erased_reviews)

    def forget_review(self):
        """Erase one review, by its short id in each source or else by one key. Check that no other row changes."""
        review = self.rng.choice([review for review in self.reviews if review not in self.erased_reviews])
        stored_files = find_text(self.fixture.warehouse.data_directory, review.marker)
        tables = {table: self.fixture.read_rows(table) for table in ("reviews", "quarantine")}
        sources = sorted({name.partition("source=")[2].partition("/")[0] for name in stored_files})
        if self.id_format == ID_FORMATS[0]:
            selection = ["--review-id", review.review_id, "--product-id", review.product_id, "--source"]
            requests = [[*selection, source] for source in sources]
        else:
            rows = (row for row in [*tables["reviews"], *tables["quarantine"]] if review.marker in str(row))
            requests = [[row["review_key"]] for row in rows if not row.get("parent_key")][:1]
        for arguments in requests:
            assert self.run_command("forget", *arguments) == 0
        if requests:
            self.erased_reviews.append(review)
            for table, rows in tables.items():
                assert self.fixture.read_rows(table) == [row for row in rows if review.marker not in str(row)]

    def roll_back_commit(self):
        """Try to restore any commit. One that precedes an erasure is refused."""
        self.run_command("rollback", "--to", str(self.rng.randint(1, self.fixture.warehouse.read_head().number)))

    def import_labels(self):
        """Import a cumulative export, in which some rows have lost their `review_key`."""
        for row in self.rng.sample(self.fixture.read_rows("reviews"), 25):
            review_key = self.rng.choice([row["review_key"], None])
            opinions = [{"aspect": [0, 2], "polarity": "negative"}]
            self.label_rows.append({"text": row["text"], "review_key": review_key, "opinions": opinions})
        path = self.fixture.temporary_directory / f"{uuid.uuid4().hex}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in self.label_rows))
        assert self.run_command("labels", "import", str(path)) == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_erased_text_is_in_no_stored_byte_after_any_order_of_operations(local_fixture, bucket, seed, monkeypatch):
    directory = local_fixture.temporary_directory
    monkeypatch.setenv("HOME", str(directory))
    warehouse_fixture = WarehouseFixture(bucket / uuid.uuid4().hex, directory) if seed % 4 == 3 else local_fixture
    rng = random.Random(seed)
    simulation = Simulation(warehouse_fixture, rng, ID_FORMATS[seed % len(ID_FORMATS)])
    functions = {
        "run": simulation.run_dump,
        "forget": simulation.forget_review,
        "rollback": simulation.roll_back_commit,
        "import": simulation.import_labels,
    }
    operations = ["run", *rng.sample(OPERATIONS, len(OPERATIONS)), "import"]
    for step_count, operation in enumerate(operations, 1):
        functions[operation]()
        if not simulation.erased_reviews:
            continue
        for name, content in read_stored_contents(warehouse_fixture.warehouse.root).items():
            leaked_reviews = [review for review in simulation.erased_reviews if review.marker in content]
            assert not leaked_reviews, f"{name} after {operations[:step_count]}"
    assert simulation.erased_reviews
