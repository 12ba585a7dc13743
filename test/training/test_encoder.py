import pytest

torch = pytest.importorskip("torch")

from jmod2.training.network import Encoder  # noqa: E402


def test_the_encoder_continues_from_precomputed_levels():
    torch.manual_seed(0)
    encoder = Encoder()
    image = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    expected = encoder(image)
    torch.testing.assert_close(encoder(torch.zeros_like(image), expected[:2]), expected)
