# Sort a bank's messages into 77 intents, from few examples. docs/benchmarks.md goes through its result.
# The data is BANKING77, by PolyAI (Casanueva et al. 2020, CC BY 4.0). Put train.csv and test.csv from
# banking_data/ of github.com/PolyAI-LDN/task-specific-datasets in a folder banking77 beside this file.
model: HuggingFaceTB/SmolLM2-135M

data:
  train: banking77/train.csv   # Validation is held out from it, with every intent in proportion.
  test: banking77/test.csv
  prompt: "{text}\nIntent:"
  target: " {category}"        # The space goes with the target, where tokenizers expect it.
  limit: {train: 384, validation: 120, test: 400}   # About five labelled messages for each intent.

metric: exact

# Sized for two CPU cores. With a GPU, leave out `limit` and `epochs`, and add qlora, ia3 and others.
train: {epochs: 2, batch_size: 16, lr: auto, eval_every: 24}
forgetting: {passages: 3}

candidates: [lora, full]

margin: 0.03
