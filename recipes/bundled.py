"""Build the bundled weights: `python -m recipes.bundled DATA zh` (or `en`). Run it again to resume.

It trains a teacher and distils it, as `absa train` and `absa distill` do. absa_models/bundled/MODEL_CARD.md describes
the layout of DATA. The student is written to build/bundled/<language>; `--install` copies it into the package.
"""

import argparse
import logging
import shutil
from pathlib import Path

from absa_models.inference.model_resolution import read_stored_model
from absa_models.spec import BUNDLED_DIRECTORY, SPEC_FILE
from absa_models.training.distillation import distill_model
from absa_models.training.trainer import train_model
from recipes import chinese, english
from recipes.files import BUILD_DIRECTORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("language", choices=["zh", "en"])
    parser.add_argument("--teacher-only", action="store_true")
    parser.add_argument("--install", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("absa_models").setLevel(logging.INFO)

    recipe = chinese if options.language == "zh" else english
    teacher_directory = BUILD_DIRECTORY / f"{options.language}-teacher"
    student_directory = BUILD_DIRECTORY / options.language
    if not (teacher_directory / SPEC_FILE).exists():
        train_model(recipe.prepare_teacher(options.data_directory, teacher_directory))
    if options.teacher_only:
        return
    if not (student_directory / SPEC_FILE).exists():
        texts, config = recipe.prepare_student(options.data_directory, student_directory)
        distill_model(teacher_directory, texts, config)
    student = read_stored_model(student_directory)
    print(f"Model {student.spec.version} is in {student_directory}. Delete that directory to rebuild it.")
    if options.install:
        shutil.rmtree(BUNDLED_DIRECTORY / options.language)
        (BUNDLED_DIRECTORY / options.language).mkdir()
        for path in student.list_files():
            shutil.copy(path, BUNDLED_DIRECTORY / options.language)


if __name__ == "__main__":
    main()
