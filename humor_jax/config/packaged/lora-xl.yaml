description: SmolLM2-1.7B on the edited headline, fine-tuned for one epoch through LoRA adapters.
extends: lora
encoder: {name: SmolLM2-1.7B-Instruct}
views: {template: "Headline: {headline}\n{span} became {edit}"}
train: {epochs: 1, remat: true}
