"""Image features as scikit-learn transformers, for NumPy, Dask and xarray input."""

from tensorflow_free_tl.features.alignment import FaceAligner
from tensorflow_free_tl.features.silhouettes import BackgroundSubtraction, SilhouetteHOG
from tensorflow_free_tl.features.textures import LogGabor, LogGaborLBP, NormalisedIntensity

__all__ = [
    "BackgroundSubtraction",
    "FaceAligner",
    "LogGabor",
    "LogGaborLBP",
    "NormalisedIntensity",
    "SilhouetteHOG",
]
