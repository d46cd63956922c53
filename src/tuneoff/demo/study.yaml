# Turn messages to a bike-share help desk into tickets: a question or a report, and the station that it names.
# The data is model-written and model-labelled: see README.md beside this file.
model: HuggingFaceTB/SmolLM2-135M

data:
  train: train.csv
  validation: validation.csv   # Chooses the learning rates.
  test: test.csv               # Decides the verdict. No station in it is named in training.
  # {column} stands for a row's value. The model is given the prompt and learns the target.
  prompt: "Message: {text}\nTicket:"
  target: " {kind}, {station}"

metric: exact

train:
  steps: 36        # One pass over the training rows.
  batch_size: 4
  warmup: 0.25     # A gentle start, since so short a run has no time to recover.
  eval_every: 9

forgetting: {passages: 2}

# Each tries its usual learning rate and three times that. The default, `lr: auto`, searches further.
candidates:
  - {method: lora, train: {lr: [0.001, 0.003]}}
  - {method: ia3, train: {lr: [0.01, 0.03]}}

seeds: auto    # Three each, and more until the verdict is decided.
margin: 0.05   # A difference in accuracy that does not matter.
