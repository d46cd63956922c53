"""Answer new inputs with a study's weights or an export, as the study answered its test split."""

from tuneoff.exports.predicting.api import predict

__all__ = ["predict"]
