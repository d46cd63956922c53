"""Ways of fine-tuning: their presets, their options and their quirks."""
