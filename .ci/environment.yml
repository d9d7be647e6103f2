# The Python tools, and the libraries that ours is compared with.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu=2.13
  - safetensors=0.8
  - matplotlib-base=3.11
  - pytest=9.1
  - ruff=0.16
  - mypy=2.3
  - llama.cpp=9222=cpu*
  - pip
  # Their conda packages are many releases behind.
  - pip:
      - transformers==5.27.1
      - peft==0.22.0
      - trl==1.20.0
      - sentence-transformers==6.3.0
      - tokenizers==0.23.3
      - gguf==0.19.0
      - nanobind==3.1.0
      - tensorboard==2.22.0
      - types-tqdm
