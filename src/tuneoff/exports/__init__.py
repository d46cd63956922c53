"""Put a candidate's weights to use: export them for the stock libraries and servers, or answer with them."""

from tuneoff.exports.api import Exported, export
from tuneoff.exports.predicting import predict

__all__ = ["Exported", "export", "predict"]
