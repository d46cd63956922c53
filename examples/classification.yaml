# Sort a bank's customer messages into 77 intents. docs/benchmarks.md goes through its result.
# The data is BANKING77, by PolyAI (Casanueva et al. 2020, CC BY 4.0). Put train.csv and test.csv from
# banking_data/ of github.com/PolyAI-LDN/task-specific-datasets in a folder banking77 beside this file.
model: HuggingFaceTB/SmolLM2-135M

data:
  train: banking77/train.csv   # Validation is held out from it, with every intent in proportion.
  test: banking77/test.csv
  prompt: "{text}\nIntent:"
  target: " {category}"        # The space goes with the target, where tokenizers expect it.
  limit: {validation: 120, test: 400}

metric: exact

# Short enough for two CPU cores. With a GPU, try `--set train.steps=600 --set data.limit.test=3080`.
train: {steps: 30, batch_size: 16, lr: auto}
generate: {stop: ["\n"], batch_size: 100}
forgetting: {passages: 3}

candidates: [lora, qlora, miss, ia3, ln-tuning, full]   # qlora needs the `quant` extra.

seeds: 3
margin: 0.03
