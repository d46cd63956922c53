# Learn worked solutions of school maths problems, and be scored on the final number. Meant for a GPU.
# The data is GSM8K, by OpenAI (Cobbe et al. 2021, MIT). Its question and answer columns need no template.
model: HuggingFaceTB/SmolLM2-1.7B

data:
  train: hf:openai/gsm8k/main:train
  test: hf:openai/gsm8k/main:test
  limit: {validation: 200}

metric: number

train: {epochs: 1, batch_size: 16, lr: auto}
generate: {max_new_tokens: 300, stop: ["\nQuestion:"]}   # The untrained model goes on to invent a question.

candidates:
  - lora
  - qlora   # Needs the `quant` extra.
  - ia3
  - full

seeds: 3
margin: 0.02
keep: best   # A full fine-tune of this model takes gigabytes for each seed.
