description: The lower three quarters of SmolLM2-1.7B, fine-tuned for one epoch through LoRA adapters.
extends: lora
encoder: {name: SmolLM2-1.7B-Instruct, layers: 18}
views: {template: "Headline: {headline}\n{span} became {edit}"}
train: {epochs: 1, validations_per_epoch: 1}
