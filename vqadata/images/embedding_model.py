"""Image embeddings from a Hugging Face vision model."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import polars as pl
from xxhash import xxh3_128

from vqadata.errors import InputError, import_extra
from vqadata.images.decode import decoded
from vqadata.images.embedding import to_embedding_column

# Threads decode in parallel, but inference is serialised because the model already uses every core.
_MODEL_LOCK = threading.Lock()


@dataclass(frozen=True)
class VisionModel:
    """A batch function for `map_pictures`. It pickles only names, so each Ray worker loads the weights."""

    name: str
    device: str | None = None

    def __call__(self, contents: Sequence[bytes]) -> pl.DataFrame:
        images = [decoded(content) for content in contents]
        with _MODEL_LOCK:
            model = _load_model(self.name, self.device)
        inputs = model.processor(images=images, return_tensors="pt", input_data_format="channels_last")
        with _MODEL_LOCK:
            return to_embedding_column(model.embed(inputs)).to_frame()

    def compute_fingerprint(self) -> str:
        """Reload the model and hash its weights and preprocessing, which can change under the same `name`."""
        _load_model.cache_clear()
        return _load_model(self.name, self.device).compute_fingerprint()


class _LoadedModel:
    def __init__(self, name: str, device: str | None) -> None:
        self.torch = torch = import_extra("torch", "embeddings")
        transformers = import_extra("transformers", "embeddings")
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model, loading_info = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"{name!r} cannot be loaded as a vision model: {str(error).strip().splitlines()[0]} "
                "Pass --model with a Hugging Face model id, a directory, or builtin."
            ) from error
        #: Parameters that the checkpoint lacks, which are randomly initialised.
        self.missing_keys = set(loading_info["missing_keys"])
        try:
            self.model = model.eval().to(
                device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
            )
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"The model cannot run on --device {device}: {error}") from error

    def embed(self, inputs: Any) -> Any:
        """Return the pooler's output, or the mean of the last hidden state if there is no trained pooler."""
        # Vision-language models such as CLIP have a separate method for the image encoder.
        forward = getattr(self.model, "get_image_features", self.model)
        with self.torch.inference_mode():
            output = forward(**inputs.to(self.model.device))
        pooled = output if self.torch.is_tensor(output) else output.get("pooler_output")
        if pooled is None or any("pooler" in name for name in self.missing_keys):
            states = output.last_hidden_state
            pooled = states.mean(dim=(2, 3) if states.ndim == 4 else 1)
        return pooled.flatten(1).cpu().numpy()

    def compute_fingerprint(self) -> str:
        digest = xxh3_128(self.processor.to_json_string().encode())
        for name, weights in sorted(self.model.state_dict().items()):
            if name not in self.missing_keys:
                digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()


_load_model = lru_cache(maxsize=1)(_LoadedModel)
