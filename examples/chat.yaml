# Teach a chat model new replies. Rows in OpenAI's or ShareGPT's form need no template: they go through the
# model's own, only the replies are trained, and the last one is scored.
# Name your own chats with `--set data.train=FILE`, or put them in chats.jsonl beside this file, one a line:
#   {"messages": [{"role": "user", "content": "Who are you?"}, {"role": "assistant", "content": "Ada."}]}
model: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: chats.jsonl
  system: You are a helpful assistant. Keep your replies short.
  limit: {validation: 200, test: 500}

metric: loss   # A good reply can be worded in many ways, so compare how likely the real one is.

train: {epochs: 2, batch_size: 8, lr: auto, max_length: 1024}

candidates:
  - lora
  - {name: lora-r4, method: lora, options: {r: 4}}
  - ia3
  - full

seeds: 3
margin: 0.02   # In the metric's units: here, loss per token.
