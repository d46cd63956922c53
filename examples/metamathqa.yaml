# The task of PEFT's method comparison: learn from MetaMathQA, be tested on GSM8K.
# PEFT's experiment folders take their data, metric and general text from this study.
# Swap in local files, with either data set's columns, as in `--set data.train=FILE`.
model: {name: meta-llama/Llama-3.2-3B, dtype: bfloat16}   # Gated: needs `hf auth login`.

data:
  train:
    path: hf:meta-math/MetaMathQA:train
    # Query, a space and response may have 1,300 characters. The prompt's own words count here too.
    max_characters: 1337
  validation:
    path: hf:openai/gsm8k/main:train
    columns: {query: question, response: answer}
  test:
    path: hf:openai/gsm8k/main:test
    columns: {query: question, response: answer}
  prompt: "Question: {query} Think step by step.\nAnswer:"
  target: "{response}"
  overlap: keep   # MetaMathQA is built on the validation questions, and PEFT trains on all of it.
  limit: {validation: 50}

metric: number

train:
  steps: 5000
  batch_size: 4
  optimizer_options: {weight_decay: 0.1}
  max_length: 768
  loss_on: all
  bucket_factor: 20
  amp: false
  eval_every: 250
  validate_by: metric

generate: {max_new_tokens: 300, max_length: 800, batch_size: 50}

forgetting:
  text: hf:HuggingFaceFW/finewiki/en:train
  passages: 100
  max_length: 768

candidates:
  - name: lora/llama-3.2-3B-rank32
    method: peft:lora
    options: {r: 32, lora_alpha: 64}
    train: {lr: 1e-4}
  - name: ia3/llama-3.2-3B-lr_0.001
    method: peft:ia3
    train: {lr: 1e-3, optimizer_options: {weight_decay: 0.01}}
  - name: full-finetuning/llama-3.2-3B-lr_0.00001
    method: full
    train: {lr: 1e-5, optimizer_options: {weight_decay: 0.01}}

seeds: 3
