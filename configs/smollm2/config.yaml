# SmolLM2-135M-Instruct answers four questions at each precision. Needs the `examples` and `torch` extras.
name: smollm2
app:
  kind: torch
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  recipe: weights
  keep_float: "*norm"  # Without this, fp16 fails, and goldrun names the squares that overflow.
generate: {prompts: prompts.txt, chat: true, tokens: 32}
sweep:
  app.precision: [fp32, fp16, int8, int4]
