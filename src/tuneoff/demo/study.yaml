# Route messages sent to a bike-share help desk to one of twelve queues.
# The data is model-written and model-labelled: see README.md beside this file.
model: HuggingFaceTB/SmolLM2-135M

data:
  train: train.csv
  validation: validation.csv   # Chooses rates and seeds.
  test: test.csv               # Decides the verdict, in phrasings that training never shows.
  # {column} stands for a row's value. The model is given the prompt and learns the target.
  prompt: "{text}\nQueue:"
  target: " {label}"
  limit: {validation: 30, test: 120}   # Fixed random samples, to keep the demo short.

metric: exact

train:
  steps: 25
  batch_size: 8
  lr: auto         # Every candidate gets the same search.
  eval_every: 15

generate:
  max_new_tokens: 5
  stop: ["\n"]

forgetting: {passages: 3}

candidates: [lora, ia3, ln-tuning]

seeds: 3       # One seed cannot tell a better method from a luckier run.
margin: 0.03   # A difference in accuracy that does not matter.
