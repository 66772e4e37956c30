"""ChineseBERT's fusion layer for a standard Chinese encoder, with glyphs rendered from installed fonts."""

import logging
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from absa_models.networks.encoders import Encoder
from absa_models.networks.research.fusion import FONT_COUNT, GLYPH_SIZE, FusionEncoder
from absa_models.text.token_features import PinyinTokenizer
from absa_models.text.tokenization import SubwordTokenizer, Tokenizer
from absa_schemas.errors import AbsaError

log = logging.getLogger(__name__)

FONT_DIRECTORIES = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts", "~/Library/Fonts")
FONT_INSTALL_HINT = "Install Noto CJK (Debian: fonts-noto-cjk), or list font files in the setting fonts."
_NOTO_FILE_PATTERNS = ("NotoSansCJK*-Regular.*", "NotoSerifCJK*-Regular.*", "NotoSansCJK*-Bold.*")


def find_fonts(font_paths: str) -> list[Path]:
    """Return the comma-separated `font_paths` or, if that string is empty, the installed Noto CJK font files."""
    if font_paths:
        return [Path(path).expanduser() for path in font_paths.split(",")][:FONT_COUNT]
    fonts = []
    for pattern in _NOTO_FILE_PATTERNS:
        matches = [path for directory in FONT_DIRECTORIES for path in Path(directory).expanduser().rglob(pattern)]
        if matches:
            fonts.append(min(matches))
    return fonts


def add_fusion_layer(encoder: Encoder, tokenizer: SubwordTokenizer, fonts: Sequence[Path]) -> tuple[Encoder, Tokenizer]:
    """Return `encoder` and `tokenizer` with glyph and pinyin inputs. The output is unchanged until training."""
    if not fonts:
        log.warning("No Chinese font was found, so this model uses pinyin but no glyphs. %s", FONT_INSTALL_HINT)
    fusion_encoder = FusionEncoder(encoder.model)
    images = fusion_encoder.glyphs.weight.data.zero_().unflatten(1, (FONT_COUNT, -1))
    characters_by_id = {}
    for token, token_id in tokenizer.get_vocabulary().items():
        token_text = token.removeprefix("##")
        if len(token_text) == 1:
            characters_by_id[token_id] = token_text
    for font_index, font in enumerate(fonts):
        images[list(characters_by_id), font_index] = _render_glyphs(list(characters_by_id.values()), font)
    letter_ids = {letter: index for index, letter in enumerate("012345" + string.ascii_lowercase)}
    return fusion_encoder, PinyinTokenizer(tokenizer, {"letters": letter_ids, "syllables": {}})


def _render_glyphs(characters: Sequence[str], font_path: Path) -> Tensor:
    """Return images of shape (characters, pixels), minus the mean image, which does not distinguish characters."""
    from PIL import Image, ImageDraw, ImageFont

    try:
        font = ImageFont.truetype(font_path, GLYPH_SIZE)
    except OSError:
        raise AbsaError(f"{font_path} cannot be read as a font. {FONT_INSTALL_HINT}") from None
    images = np.zeros((len(characters), GLYPH_SIZE**2), dtype=np.float32)
    for index, character in enumerate(characters):
        image = Image.new("L", (GLYPH_SIZE, GLYPH_SIZE))
        # The em square of a Han character has 12% of its height below the baseline.
        ImageDraw.Draw(image).text((GLYPH_SIZE / 2, round(0.88 * GLYPH_SIZE)), character, 255, font, anchor="ms")
        images[index] = np.asarray(image).ravel() / 255
    return torch.from_numpy(images - images.mean(axis=0))
