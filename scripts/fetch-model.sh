#!/usr/bin/env bash
# Downloads models from the Hugging Face hub into build/models, where the encoder's tests and benchmark look for them.
#
#   scripts/fetch-model.sh sentence-transformers/all-MiniLM-L6-v2...
source "$(dirname "$0")/setup.sh"

(($#)) || { echo "usage: scripts/fetch-model.sh OWNER/MODEL..." >&2; exit 2; }
install_packages curl ca-certificates

fetch() {
  curl --fail --silent --show-error --location --retry 2 --max-time 600 --create-dirs \
    --output "$folder.partial/$1" "${HF_ENDPOINT:-https://huggingface.co}/$model/resolve/main/$1"
}

for model in "$@"; do
  [[ $model =~ ^[[:alnum:]][[:alnum:]._-]*/[[:alnum:]][[:alnum:]._-]*$ ]] || { echo "$model is not OWNER/MODEL" >&2; exit 2; }
  folder=build/models/${model#*/}
  [[ ! -d $folder ]] || continue
  echo "Fetching $model"
  fetch config.json
  fetch model.safetensors
  fetch tokenizer.json || echo "It comes without a tokenizer, which only the Python example needs." >&2
  mv "$folder.partial" "$folder"
done
