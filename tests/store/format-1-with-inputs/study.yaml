model: {name: model, dtype: float32}
data:
  train: train.csv
  validation: validation.csv
  test: test.csv
  prompt: "{text}:"
  target: "{label}"
  limit: {test: 9}
metric: exact
train: {steps: 40, batch_size: 8}
generate: {max_new_tokens: 3}
forgetting: {passages: 1, max_length: 16}
candidates:
  - {method: lora, options: {r: 2}, train: {lr: [0.01, 0.03]}}
  - {method: ia3, train: {lr: 0.1, validate_by: metric}}
seeds: 1
